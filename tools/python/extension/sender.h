/* These are the bases of weir.Sender and of its loans. */
#pragma once

#include "python/extension/holding.h"

extern PyTypeObject sender_type;
extern PyTypeObject loan_type;
