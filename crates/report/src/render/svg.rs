//! Charts over time, each as one SVG file, and the frame and labels that every SVG file has.

use gleaner_model::{Bar, Seconds};
use quick_xml::escape::escape;

use super::gantt::{Gantt, Mark};
use crate::printable;

const WIDTH: f64 = 1100.0;
const LEFT: f64 = 170.0;
const CHART: f64 = WIDTH - LEFT - 40.0;
const TOP: f64 = 64.0;
const ROW: f64 = 20.0;
const HOST_GAP: f64 = 8.0;
/// About the width of a letter in a bar.
const LETTER: f64 = 6.2;
/// Bars narrower than this are drawn as one with their neighbours.
const THINNEST: f64 = 2.0;
const COLOURS: [&str; 6] = ["#2f6db0", "#2c8463", "#b3611c", "#7d55b3", "#b0455f", "#3d7f8f"];

const GREY: &str = "#9aa3af";

pub(crate) fn gantt(gantt: &Gantt, title: &str, subtitle: &str, notes: &[String]) -> String {
    let makespan = gantt.end().max(Seconds(1e-9));
    let x = |time: Seconds| LEFT + CHART * (time / makespan);
    let mut body = String::new();
    let mut y = TOP;
    let mut previous = None;
    for ((host, _), bars) in gantt.rows() {
        if previous.replace(host) != Some(host) {
            y += HOST_GAP;
            let name: String = gantt.sweep().hosts[host.index()].name.chars().take(16).collect();
            body += &label(LEFT - 10.0, y + 14.0, "text-anchor=\"end\" font-weight=\"600\"", &name);
        }
        let is_thin = |bar: &Bar| x(bar.end) - x(bar.start) < THINNEST;
        for run in bars.chunk_by(|(one, mark), (next, next_mark)| {
            mark == next_mark && is_thin(one) && is_thin(next) && x(next.start) - x(one.end) < 1.0
        }) {
            let (first, mark) = run[0];
            let end = run[run.len() - 1].0.end;
            let start = first.start;
            let name = if run.len() == 1 { gantt.sweep().name(first.task) } else { format!("{} tasks", run.len()) };
            let width = (x(end) - x(start) - 1.0).max(0.8);
            let colour = if mark == Mark::Dropped { GREY } else { COLOURS[host.index() % COLOURS.len()] };
            let (remark, style) = match mark {
                Mark::Critical => (", on the critical path", " stroke=\"#e11d2e\" stroke-width=\"2.5\""),
                Mark::Duplicate => (", a duplicate", " fill-opacity=\"0.55\""),
                _ => ("", ""),
            };
            let title = safe(&format!("{name}: {} to {}{remark}", gantt.time(start), gantt.time(end)));
            body += &format!(
                "<rect x=\"{:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"{}\" rx=\"2\" fill=\"{colour}\"{style}><title>{title}</title></rect>\n",
                x(start),
                ROW - 2.0
            );
            if console::measure_text_width(&name) as f64 * LETTER + 6.0 <= width {
                body +=
                    &label(x(start) + 4.0, y + 13.0, "fill=\"#fff\" font-size=\"10\" pointer-events=\"none\"", &name);
            }
        }
        y += ROW;
    }
    page(title, subtitle, &(grid(makespan, y, |time| gantt.time(time), gantt.is_timed()) + &body), y, notes)
}

/// A bar up to each p50, with a line from its p10 to its p90.
pub(crate) fn ranges(title: &str, ranges: &[(&str, [Seconds; 3])], deadline: Option<Seconds>) -> String {
    let longest = ranges.iter().map(|(_, [.., p90])| *p90).max().unwrap_or_default().max(Seconds(1e-9));
    let x = |time: Seconds| LEFT + CHART * (time / longest);
    let mut body = String::new();
    let mut y = TOP;
    for &(name, [p10, p50, p90]) in ranges {
        y += HOST_GAP;
        let middle = y + ROW / 2.0;
        let colour = "#8db4de";
        let width = x(p50) - LEFT;
        body += &label(LEFT - 10.0, y + 14.0, "text-anchor=\"end\" font-weight=\"600\"", name);
        body += &format!(
            "<rect x=\"{LEFT}\" y=\"{y}\" width=\"{width:.1}\" height=\"{ROW}\" rx=\"2\" fill=\"{colour}\"><title>p10 {p10}, p50 {p50}, p90 {p90}</title></rect>\n"
        );
        body += &format!(
            "<path d=\"M{:.1} {}v10m0 -5H{:.1}m0 -5v10\" stroke=\"#1c2430\" fill=\"none\"/>\n",
            x(p10),
            middle - 5.0,
            x(p90)
        );
        body += &label(LEFT + 6.0, y + 14.0, "", &p50.to_string());
        y += ROW;
    }
    if let Some(deadline) = deadline.filter(|&deadline| deadline >= Seconds::ZERO && deadline <= longest) {
        body += &format!(
            "<path d=\"M{:.1} {TOP}V{}\" stroke=\"#b0455f\" stroke-dasharray=\"4 3\"/>\n",
            x(deadline),
            y + 6.0
        );
        body += &label(x(deadline), TOP - 2.0, "text-anchor=\"middle\" fill=\"#b0455f\"", "deadline");
    }
    let subtitle = "Makespan: each bar ends at p50, and its line runs from p10 to p90.";
    page(title, subtitle, &(grid(longest, y, |time| time.to_string(), true) + &body), y, &[])
}

fn grid(span: Seconds, bottom: f64, name: impl Fn(Seconds) -> String, is_time: bool) -> String {
    let mut grid = String::new();
    let step = tick(span, is_time);
    for time in (0..).map(|index| step * f64::from(index)).take_while(|&time| time <= span) {
        let x = LEFT + CHART * (time / span);
        grid += &format!("<path d=\"M{x:.1} {TOP}V{}\" stroke=\"#dfe3e8\"/>\n", bottom + 6.0);
        grid += &label(x, bottom + 20.0, "text-anchor=\"middle\" fill=\"#5a6472\"", &name(time));
    }
    grid
}

fn page(title: &str, subtitle: &str, chart: &str, bottom: f64, notes: &[String]) -> String {
    let mut words = label(20.0, 30.0, "font-size=\"17\" font-weight=\"600\"", title)
        + &label(20.0, 50.0, "fill=\"#5a6472\"", subtitle);
    let mut y = bottom + 32.0;
    for note in notes {
        y += 17.0;
        words += &label(20.0, y, "fill=\"#5a6472\"", note);
    }
    file(WIDTH, y + 20.0, &(words + chart))
}

/// A whole SVG file with a white background.
pub(crate) fn file(width: f64, height: f64, content: &str) -> String {
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
         font-family=\"system-ui, sans-serif\" font-size=\"12\" fill=\"#1c2430\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{content}</svg>\n"
    )
}

/// A round step that gives at most ten ticks.
fn tick(span: Seconds, is_time: bool) -> Seconds {
    let on_a_clock =
        [10.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0, 3600.0, 7200.0, 10800.0, 21600.0, 43200.0];
    let decimal =
        |unit: f64| (0..30).flat_map(move |power| [1.0, 2.0, 5.0].map(|digit| unit * digit * 10_f64.powi(power)));
    let fits = |step: &f64| span.0 / step <= 10.0;
    let step = decimal(if is_time { 1e-3 } else { 0.1 }).find(fits).filter(|&step| !is_time || step < 10.0);
    step.or_else(|| on_a_clock.into_iter().chain(decimal(Seconds::DAY.0)).find(fits)).map_or(span, Seconds)
}

fn label(x: f64, y: f64, style: &str, text: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y}\" {style}>{}</text>\n", safe(text))
}

fn safe(text: &str) -> String {
    escape(printable(text)).into_owned()
}
