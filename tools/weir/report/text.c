/* The result of a run, for a terminal. */
#include "weir/report/digest.h"
#include "weir/report/paragraph.h"
#include "weir/report/report.h"

void report_print_text(const json_t *result, FILE *out)
{
    sheet_print_facts(digest_parameters(result), "Parameters", out);
    sheet_print_facts(digest_totals(result), "\nResult", out);
    fputc('\n', out);
    if (json_array_size(json_find(result, "hosts")) > 1) {
        sheet_print_columns(digest_hosts(result), 2, out);
        fputc('\n', out);
    }
    sheet_print_columns(digest_latencies(result), 1, out);
    fputc('\n', out);
    sheet_print_columns(digest_stages(result, NULL), 1, out);
    fputc('\n', out);
    JSON_EACH(warning, json_find(result, "warnings"))
        paragraph_print(out, fprintf(out, "Warning: "), json_string_value(warning));
    fprintf(out, "%s\n", json_find_text(result, "verdict.text"));
}
