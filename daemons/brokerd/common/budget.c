#include "brokerd/common/budget.h"

#include "base/units.h"

int budget_take(struct budget *budget, uint64_t bytes, const char *what, struct error *err)
{
    uint64_t used = atomic_load(&budget->used_bytes);
    do {
        if (!range_fits(used, bytes, budget->limit_bytes))
            return error_set(err, -ERROR_SHORTAGE,
                             "%s needs %s of the broker's %s, but %s of its %s are taken just now; "
                             "lower the batch size or the window, or raise %s",
                             what, format_size(bytes).text, budget->name, format_size(used).text,
                             format_size(budget->limit_bytes).text, budget->remedy);
    } while (!atomic_compare_exchange_weak(&budget->used_bytes, &used, used + bytes));
    return 0;
}

int budget_check_fit(const struct budget *budget, uint64_t bytes, const char *what,
                     struct error *err)
{
    if (bytes <= budget->limit_bytes)
        return 0;
    return error_set(err, -ERROR_TOO_LARGE,
                     "%s needs %s of the broker's %s, which is only %s in all; lower the batch "
                     "size or the window, or raise %s",
                     what, format_size(bytes).text, budget->name,
                     format_size(budget->limit_bytes).text, budget->remedy);
}

void budget_return(struct budget *budget, uint64_t bytes)
{
    atomic_fetch_sub(&budget->used_bytes, bytes);
}
