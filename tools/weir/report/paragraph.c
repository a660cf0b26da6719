#include "weir/report/paragraph.h"

#include <ctype.h>
#include <string.h>

#define WIDTH 80

void paragraph_print(FILE *out, int indent, const char *text)
{
    for (int column = indent; *(text += strspn(text, " ")) != '\0';) {
        int length = (int)strcspn(text, " ");
        if (column > indent && column + 1 + length > WIDTH) {
            fprintf(out, "\n%*s", indent, "");
            column = indent;
        }
        if (column > indent)
            column += fprintf(out, " ");
        for (column += length; length > 0; length--, text++)
            fputc(iscntrl((unsigned char)*text) ? '?' : *text, out);
    }
    fputc('\n', out);
}
