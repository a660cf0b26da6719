/* The result of a run, for a terminal. */
#include "weir/report/mix.h"
#include "weir/report/paragraph.h"
#include "weir/report/report.h"
#include "weir/report/summary.h"

static void print_mix(const json_t *result, FILE *out)
{
    table_print_facts(mix_parameters(result), "Parameters", out);
    table_print_facts(mix_totals(result), "\nResult", out);
    fputc('\n', out);
    if (json_array_size(json_find(result, "hosts")) > 1) {
        table_print_columns(mix_hosts(result), 1, out);
        fputc('\n', out);
    }
    table_print_columns(mix_operations(result), 1, out);
}

static void print_streams(const json_t *result, FILE *out)
{
    table_print_facts(summary_parameters(result), "Parameters", out);
    table_print_facts(summary_totals(result), "\nResult", out);
    fputc('\n', out);
    if (json_array_size(json_find(result, "hosts")) > 1) {
        table_print_columns(summary_hosts(result), 2, out);
        fputc('\n', out);
    }
    table_print_columns(summary_latencies(result), 1, out);
    fputc('\n', out);
    table_print_columns(summary_stages(result, NULL), 1, out);
}

void report_print_text(const json_t *result, FILE *out)
{
    (result_is_of_mix(result) ? print_mix : print_streams)(result, out);
    fputc('\n', out);
    JSON_EACH(warning, json_find(result, "warnings"))
        paragraph_print(out, fprintf(out, "Warning: "), json_string_value(warning));
    fprintf(out, "%s\n", json_find_text(result, "verdict.text"));
}
