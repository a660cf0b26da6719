#include "weir/report/chart.h"

#include <math.h>

#include "base/units.h"
#include "weir/report/html.h"

#define WIDTH 900
#define HEIGHT 330
#define LEFT 100
#define RIGHT (WIDTH - 40)
#define TOP 34
#define BOTTOM (HEIGHT - 48)
#define TICKS 6

/* People with any common colour blindness can tell these apart. */
static const char *const colours[] = { "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00" };

/* Its range is in places: values after the scale has been applied. */
struct axis {
    enum scale scale;
    double low;
    double high;
    double step;
    double from_pixel;
    double to_pixel;
};

json_t *chart_add_line(struct chart *chart, const char *name)
{
    json_t *points = json_array();
    chart->lines = chart->lines != NULL ? chart->lines : json_array();
    json_array_append_new(chart->lines, json_pack("{ss so}", "name", name, "points", points));
    return points;
}

void chart_add_point(json_t *points, double x, double y)
{
    json_array_append_new(points, json_pack("[ff]", x, y));
}

static double coordinate_of(enum scale scale, const json_t *point, size_t coordinate)
{
    double value = json_number_value(json_array_get(point, coordinate));
    return scale == SCALE_LATENCY      ? log10(fmax(value, 1))
           : scale == SCALE_PERCENTILE ? -log10(value)
                                       : value;
}

static struct quantity label_of(enum scale scale, double coordinate)
{
    struct quantity label;
    if (scale == SCALE_RATE)
        return format_rate((uint64_t)coordinate);
    if (scale == SCALE_LATENCY)
        return format_duration((uint64_t)round(pow(10, coordinate)));
    if (scale == SCALE_SECONDS)
        text_format(label.text, sizeof(label.text), "%g s", coordinate);
    else
        text_format(label.text, sizeof(label.text), "%.12g%%", 100 - 100 * pow(10, -coordinate));
    return label;
}

static double step_for(enum scale scale, double range)
{
    double least = range / TICKS;
    if (scale == SCALE_RATE)
        return exp2(ceil(log2(fmax(least, 1))));
    if (scale != SCALE_SECONDS)
        return fmax(1, ceil(least));
    double decade = pow(10, floor(log10(fmax(least, 1e-6))));
    return decade * (least <= 2 * decade ? 2 : least <= 5 * decade ? 5 : 10);
}

static void fit(struct axis *axis, const json_t *lines, size_t coordinate)
{
    axis->low = axis->scale == SCALE_LATENCY ? INFINITY : 0;
    JSON_EACH(line, lines)
        JSON_EACH(point, json_find(line, "points")) {
            axis->low = fmin(axis->low, coordinate_of(axis->scale, point, coordinate));
            axis->high = fmax(axis->high, coordinate_of(axis->scale, point, coordinate));
        }
    axis->low = floor(fmin(axis->low, axis->high));
    axis->step = step_for(axis->scale, axis->high - axis->low);
    axis->high = axis->low + axis->step * fmax(1, ceil((axis->high - axis->low) / axis->step));
}

static double pixel_of(const struct axis *axis, double coordinate)
{
    return axis->from_pixel + (axis->to_pixel - axis->from_pixel) * (coordinate - axis->low) /
                                  (axis->high - axis->low);
}

static void print_label(double x, double y, const char *anchor, const char *text, FILE *out)
{
    char tag[96];
    html_element(text_format(tag, sizeof(tag), "text x=\"%.0f\" y=\"%.0f\" text-anchor=\"%s\"", x,
                             y, anchor),
                 text, out);
}

static void print_grid(const struct axis *axis, bool is_x, FILE *out)
{
    for (long i = 0; i <= lround((axis->high - axis->low) / axis->step); i++) {
        double coordinate = axis->low + (double)i * axis->step;
        double at = pixel_of(axis, coordinate);
        fprintf(out, "<path stroke=\"#e2e6ec\" d=\"M%.0f %.0f%c%d\"/>", is_x ? at : LEFT,
                is_x ? TOP : at, is_x ? 'V' : 'H', is_x ? BOTTOM : RIGHT);
        print_label(is_x ? at : LEFT - 8, is_x ? BOTTOM + 18 : at + 4, is_x ? "middle" : "end",
                    label_of(axis->scale, coordinate).text, out);
    }
}

static void print_line(const json_t *line, size_t index, const struct axis *x, const struct axis *y,
                       FILE *out)
{
    const char *colour = colours[index % COUNT_OF(colours)];
    double legend = LEFT + 140 + 130 * (double)index;
    fprintf(out, "<path stroke=\"%s\" stroke-width=\"2\" fill=\"none\" d=\"M%.0f 12h20", colour,
            legend);
    JSON_EACH(point, json_find(line, "points"))
        fprintf(out, "%c%.1f %.1f", point_index == 0 ? 'M' : 'L',
                pixel_of(x, coordinate_of(x->scale, point, 0)),
                pixel_of(y, coordinate_of(y->scale, point, 1)));
    fputs("\"/>\n", out);
    print_label(legend + 26, 16, "start", json_find_text(line, "name"), out);
}

static void print_dot(const json_t *line, size_t index, const struct axis *x, const struct axis *y,
                      FILE *out)
{
    char number[24];
    JSON_EACH(point, json_find(line, "points")) {
        double across = pixel_of(x, coordinate_of(x->scale, point, 0));
        double down = pixel_of(y, coordinate_of(y->scale, point, 1));
        fprintf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"5\" fill=\"%s\" opacity=\".8\">", across,
                down, colours[index == 0]);
        html_element("title", json_find_text(line, "name"), out);
        fputs("</circle>", out);
        print_label(across, down - 9, "middle",
                    text_format(number, sizeof(number), "%zu", index + 1), out);
    }
}

void chart_print(struct chart *chart, FILE *out)
{
    struct axis x = { chart->x_scale, .from_pixel = LEFT, .to_pixel = RIGHT };
    struct axis y = { chart->y_scale, .from_pixel = BOTTOM, .to_pixel = TOP };
    fit(&x, chart->lines, 0);
    fit(&y, chart->lines, 1);
    fprintf(out, "<svg viewBox=\"0 0 %d %d\" role=\"img\">\n", WIDTH, HEIGHT);
    print_grid(&x, true, out);
    print_grid(&y, false, out);
    print_label((LEFT + RIGHT) / 2.0, HEIGHT - 8, "middle", chart->x_title, out);
    print_label(20, 16, "start", chart->y_title, out);
    JSON_EACH(line, chart->lines)
        (chart->has_dots ? print_dot : print_line)(line, line_index, &x, &y, out);
    fputs("</svg>\n", out);
    json_decref(chart->lines);
}
