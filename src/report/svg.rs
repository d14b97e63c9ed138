//! A plan's Gantt chart as one SVG file.

use quick_xml::escape::escape;

use super::plan::Planned;
use super::printable;
use crate::domain::{Bar, HostId, Seconds};

const WIDTH: f64 = 1100.0;
const LEFT: f64 = 130.0;
const CHART: f64 = WIDTH - LEFT - 40.0;
const TOP: f64 = 64.0;
const ROW: f64 = 20.0;
const HOST_GAP: f64 = 8.0;
/// About the width of a letter in a bar.
const LETTER: f64 = 6.2;
/// Bars narrower than this are drawn as one with their neighbours.
const THINNEST: f64 = 2.0;
const COLOURS: [&str; 6] = ["#2f6db0", "#2c8463", "#b3611c", "#7d55b3", "#b0455f", "#3d7f8f"];

pub(crate) fn gantt(planned: &Planned) -> String {
    let makespan = planned.plan.makespan().max(Seconds(1e-9));
    let x = |time: Seconds| LEFT + CHART * (time / makespan);
    let (mut body, mut y, mut previous) = (String::new(), TOP, None);
    for ((host, _), bars) in planned.lanes() {
        if previous.replace(host) != Some(host) {
            y += HOST_GAP;
            let name: String = planned.sweep.hosts[host.index()].name.chars().take(16).collect();
            body += &label(LEFT - 10.0, y + 14.0, "text-anchor=\"end\" font-weight=\"600\"", &name);
        }
        let is_thin = |bar: &Bar| x(bar.end) - x(bar.start) < THINNEST;
        for run in bars.chunk_by(|one, next| is_thin(one) && is_thin(next) && x(next.start) - x(one.end) < 1.0) {
            let (start, end) = (run[0].start, run[run.len() - 1].end);
            let name = if run.len() == 1 { planned.sweep.name(run[0].task) } else { format!("{} tasks", run.len()) };
            let (width, colour) = ((x(end) - x(start) - 1.0).max(0.8), COLOURS[host.index() % COLOURS.len()]);
            let title = safe(&format!("{name}: {} to {}", planned.time(start), planned.time(end)));
            body += &format!(
                "<rect x=\"{:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"{}\" rx=\"2\" fill=\"{colour}\"><title>{title}</title></rect>\n",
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

    let mut grid = String::new();
    let step = tick(makespan, planned.costs_are_known);
    for time in (0..).map(|index| step * f64::from(index)).take_while(|&time| time <= makespan) {
        grid += &format!("<path d=\"M{:.1} {TOP}V{}\" stroke=\"#dfe3e8\"/>\n", x(time), y + 6.0);
        grid += &label(x(time), y + 20.0, "text-anchor=\"middle\" fill=\"#5a6472\"", &planned.time(time));
    }
    y += 32.0;
    for (index, host) in planned.sweep.hosts.iter().enumerate() {
        y += 17.0;
        body += &label(20.0, y, "fill=\"#5a6472\"", &format!("{} is {}", host.name, planned.why(HostId::new(index))));
    }
    let end = if planned.costs_are_known {
        format!("At mean load it ends in {makespan}")
    } else {
        "Lengths are only in proportion".into()
    };
    let heading = label(20.0, 30.0, "font-size=\"17\" font-weight=\"600\"", &planned.headline())
        + &label(20.0, 50.0, "fill=\"#5a6472\"", &format!("{end}. {}", planned.bound()));
    let height = y + 20.0;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" \
         font-family=\"system-ui, sans-serif\" font-size=\"12\" fill=\"#1c2430\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{heading}{grid}{body}</svg>\n"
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
