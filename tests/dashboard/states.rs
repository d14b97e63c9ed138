//! The page's words and figures, held against what `status` and `why` say, in each browser.

use serde_json::{Value, json};

use crate::support::browser::Setup;
use crate::support::{Browser, Lab, wait_until};
use crate::text;

const STATES: [&str; 9] =
    ["done", "reused", "skipped", "failed", "blocked", "cancelled", "running", "waiting", "postponed"];

/// `get`, then three of `fit`, then `plot`. The sweep's name keeps its tasks apart from those of others.
fn workflow(name: &str, get: &str) -> String {
    format!(
        "<task id='get' shell='{get} # {name}'/>
         <sweep><param name='x' values='1 10 2'/><task id='fit-{{x}}' after='get' shell='true {name} {{x}}'/></sweep>
         <task id='plot' after='get fit-1 fit-10 fit-2' shell='true {name}'/>"
    )
}

fn array(size: usize, shell: &str) -> String {
    format!("<sweep><param name='n' range='1..{size}'/><task shell='{shell}'/></sweep>")
}

fn submit(lab: &Lab, name: &str, cost: &str, tasks: &str, flags: &[&str]) {
    let file = format!("{name}.xml");
    lab.write(&file, &format!("<apst><tasks cost='{cost}'>{tasks}</tasks></apst>"));
    lab.run(&[&["submit", &file], flags].concat()).exits(0);
}

fn status(lab: &Lab, name: &str) -> Value {
    lab.run(&["status", name]).exits(0)
}

fn wait_for_forecast(lab: &Lab, name: &str) {
    wait_until("it runs, with a forecast", || {
        let status = status(lab, name);
        status["running"] == 1 && !status["forecast"].is_null()
    });
}

fn dashboard(lab: &Lab, setup: Setup) -> Browser {
    let mut browser = Browser::start_with(setup);
    browser.open(text(&lab.run(&["ui"]).exits(0)["url"]));
    browser.sees("h1", "Sweeps");
    browser
}

/// Opens a tab of the sweep, and waits until the view before it has gone.
fn go(browser: &mut Browser, sweep: &str, tab: &str) {
    browser.value(&format!(
        "new Promise((arrive) => {{
            addEventListener('hashchange', () => arrive(true));
            if (location.hash === '#/sweeps/{sweep}/{tab}') arrive(true);
            location.hash = '/sweeps/{sweep}/{tab}';
        }})"
    ));
    browser.sees("h1", sweep);
}

/// The texts as the service gave them: without the names of the page's buttons, and with backticks round code.
fn quoted(browser: &mut Browser, selector: &str) -> Vec<String> {
    let script = format!(
        "[...document.querySelectorAll({})].map((node) => {{
            const copy = node.cloneNode(true);
            copy.querySelectorAll('.hint').forEach((hint) => hint.remove());
            copy.querySelectorAll('code').forEach((code) => code.replaceWith('`' + code.textContent + '`'));
            return copy.textContent;
        }})",
        json!(selector)
    );
    serde_json::from_value(browser.value(&script)).unwrap_or_default()
}

/// In lower case, and without lengths of time, which change between two looks.
fn timeless(words: &str) -> String {
    let is_time = |word: &str| word.starts_with(|it: char| it.is_ascii_digit()) && word.ends_with(['s', 'm', 'h']);
    let words = words.split_whitespace().map(|word| word.trim_end_matches('.'));
    Vec::from_iter(words.filter(|word| !is_time(word))).join(" ").to_lowercase()
}

fn counts_in_words(status: &Value) -> String {
    let counts = STATES.iter().filter(|&&state| status[state] != 0).map(|state| format!("{} {state}", status[state]));
    Vec::from_iter(counts).join(" · ")
}

/// `deadline` is what its tile has to begin with. A chance is `over 90%` or `over 99%`, by how much is known of the host.
#[track_caller]
fn heading_agrees(browser: &mut Browser, lab: &Lab, name: &str, state: &str, deadline: &str) {
    let status = status(lab, name);
    assert_eq!(status["state"], state, "{status}");
    browser.sees(".tile small", &counts_in_words(&status));
    assert_eq!(browser.texts("h1 .badge")[0], state);
    let tile = browser.texts(".deadline strong").join("");
    assert!(tile.starts_with(deadline) && status["verdict"]["word"] == tile.to_lowercase(), "{tile}: {status}");

    let shown = Vec::from_iter(quoted(browser, ".notice").iter().map(|notice| timeless(notice)));
    let notices = status["notices"].as_array().unwrap().iter().chain([&status["reason"]]).filter_map(Value::as_str);
    for notice in notices {
        assert!(shown.contains(&timeless(notice)), "{name}: {shown:?} lacks {notice}");
    }
    for command in ["status", "why"] {
        let printed = timeless(&lab.printed(&[command, name]));
        // While there is a chance, `status` gives it beside the deadline's time.
        let has_chance = command == "status" && status["verdict"]["outcome"] == "open" && !status["chance"].is_null();
        let verdict = timeless(text(&status["verdict"][if has_chance { "word" } else { "sentence" }]));
        for words in shown.iter().chain([&verdict]) {
            assert!(printed.contains(words), "`{command} {name}` lacks `{words}`: {printed}");
        }
    }
}

/// The first rows of the list of tasks, which has to be open.
#[track_caller]
fn tasks_agree(browser: &mut Browser, lab: &Lab, name: &str) {
    let listed = lab.run(&["status", name, "--tasks"]).exits(0);
    let tasks = listed["tasks"].as_array().unwrap();
    browser.sees(".pager", &format!("1 to {0} of {0}", tasks.len()));
    let column = |field: &str| Vec::from_iter(tasks.iter().map(|task| text(&task[field])));
    assert_eq!(browser.texts("td:first-child > a"), column("label"));
    assert_eq!(browser.texts("td .badge"), column("state"));
    let ids = Vec::from_iter(column("id").into_iter().take(6));
    let mut shown = Vec::new();
    for (row, label) in column("label").into_iter().enumerate().take(ids.len()) {
        let clauses = quoted(browser, &format!("tbody tr:nth-child({}) .reason", row + 1));
        shown.extend(clauses.iter().map(|clause| format!("{label} {clause}.")));
    }
    let why = lab.printed(&[&["why", name], ids.as_slice()].concat());
    assert_eq!(timeless(&shown.join("\n")), timeless(&why));
}

#[track_caller]
fn makes_no_promise(browser: &mut Browser) {
    browser.sees(".empty", "No forecast");
    let page = browser.texts("main").join("");
    assert!(!page.contains("99%") && !page.contains("First forecast"), "{page}");
    assert_eq!(browser.texts(".verdict"), [""; 0]);
}

/// Whether any pixel of the progress chart has just that colour.
fn progress_has(browser: &mut Browser, colour: &str) -> bool {
    let script = format!(
        "(chart) => {{
            const hex = getComputedStyle(chart).getPropertyValue('--{colour}').trim();
            const wanted = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
            const canvas = chart.querySelector('canvas');
            // The lower fifth is left out, as a curve that stays at 0 runs there.
            const {{ data }} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height * 0.8);
            return data.some((_, at) => at % 4 === 0 && wanted.every((part, next) => Math.abs(data[at + next] - part) < 4));
        }}"
    );
    browser.with(".pair .chart", "Of ", &script) == true
}

/// Sweeps in every state, each with its name, its state and its deadline's verdict.
fn sweeps_in_every_state(lab: &Lab) -> [(&'static str, &'static str, &'static str); 9] {
    let (far, near) = (["--deadline", "30d"], ["--deadline", "1s"]);
    submit(lab, "met", "1s", &workflow("met", "true"), &far);
    submit(lab, "missed", "1s", "<task shell='sleep 1.5'/>", &near);
    submit(lab, "failed", "1s", &workflow("failed", "exit 3"), &far);
    submit(lab, "stopped", "1s", &array(40, "sleep 0.2; exit 4"), &["--deadline", "1d", "--max-fails", "3"]);
    submit(lab, "trial", "1s", &array(30, "echo {n}"), &["--deadline", "1d", "--pilot", "4"]);
    for name in ["met", "missed", "failed", "stopped", "trial"] {
        lab.run(&["wait", name]);
    }
    let endings: [(_, _, &[&str]); 3] =
        [("cancelled", far, &["cancel"]), ("paused", far, &["pause", "--now"]), ("overdue", near, &["pause", "--now"])];
    for (name, deadline, ending) in endings {
        submit(lab, name, "10m", &workflow(name, "sleep 600"), &deadline);
        wait_for_forecast(lab, name);
        lab.run(&[ending, &[name]].concat()).exits(0);
        wait_until("nothing of it runs", || status(lab, name)["running"] == 0);
    }
    submit(lab, "live", "10m", &workflow("live", "sleep 600"), &far);
    wait_for_forecast(lab, "live");
    wait_until("its deadline has passed", || status(lab, "overdue")["verdict"]["outcome"] == "overdue");
    [
        ("met", "done", "Met"),
        ("missed", "done", "Missed"),
        ("failed", "failed", "Not met"),
        ("stopped", "failed", "Not met"),
        ("trial", "done", "No verdict"),
        ("cancelled", "cancelled", "No verdict"),
        ("paused", "paused", "Unknown"),
        ("overdue", "paused", "Overdue"),
        ("live", "running", "Over 9"),
    ]
}

#[test]
fn the_page_says_what_status_and_why_say_of_a_sweep_in_any_state() {
    let lab = Lab::new();
    let sweeps = sweeps_in_every_state(&lab);
    let list = lab.printed(&["status"]);
    for setup in Setup::each() {
        let mut browser = dashboard(&lab, setup);
        let remarks = [
            ("met", "met its deadline"),
            ("missed", "missed its deadline"),
            ("stopped", "stopped by its failures"),
            ("trial", "a pilot, which leaves 26 tasks"),
            ("overdue", "overdue"),
        ];
        for (name, remark) in remarks {
            let number = &status(&lab, name)["number"];
            browser.sees(&format!("a.sweep[href='#/sweeps/{number}'] .remark"), remark);
            let row = list.lines().find(|row| row.split_whitespace().nth(1) == Some(name)).unwrap();
            assert!(row.rsplit_once("  ").unwrap().1.contains(remark), "{row}");
        }
        browser.picture("sweeps");

        for (name, state, deadline) in sweeps {
            go(&mut browser, name, "");
            heading_agrees(&mut browser, &lab, name, state, deadline);
            match name {
                "live" => {
                    let chance = browser.texts(".deadline strong").join("");
                    browser.sees(".verdict", &format!("{chance} chance of meeting its deadline"));
                }
                "cancelled" | "overdue" => makes_no_promise(&mut browser),
                "paused" => browser.sees(".notice", "Resume (or gleaner resume) lets it go on"),
                "failed" | "stopped" => {
                    makes_no_promise(&mut browser);
                    browser.sees(".chart", &format!("0 done and {} failed", status(&lab, name)["failed"]));
                    assert!(!progress_has(&mut browser, "done"));
                }
                "met" => wait_until("its progress is green", || progress_has(&mut browser, "done")),
                "trial" => {
                    browser.sees(".rest .tile", "26 tasks");
                    browser.sees(".rest .tile", "(p90)");
                }
                _ => {}
            }
            browser.picture(name);
            go(&mut browser, name, "tasks");
            tasks_agree(&mut browser, &lab, name);
            browser.picture(&format!("{name}-tasks"));
        }

        go(&mut browser, "live", "");
        browser.double_click(".heading button", "Pause", |browser| browser.sees(".heading button", "Resume"));
        wait_until("the button is at rest", || browser.texts("[aria-disabled], button[aria-busy]").is_empty());
        assert_eq!(status(&lab, "live")["state"], "paused");
        browser.click(".heading button", "Resume");
        wait_for_forecast(&lab, "live");

        browser.value("location.hash = '/sweeps/99/tasks'");
        browser.sees(".empty", "Not found");
        assert_eq!(browser.value("document.querySelector('main').ariaBusy ?? 'idle'"), "idle");
    }
}

/// The sweep is `flow`, whose first task has failed and whose 120 `other` tasks are cancelled.
fn finds_tasks_by_stage_state_and_words(browser: &mut Browser) {
    browser.sees(".stage", "3 blocked");
    assert_eq!(browser.texts(".stage strong"), ["get", "other", "fit", "plot"]);
    browser.click(".stage", "fit");
    browser.sees(".pager", "1 to 3 of 3");
    browser.type_in("input[type=search]", "X=1");
    browser.sees(".pager", "1 to 1 of 1");
    assert_eq!(browser.texts("td:first-child > a"), ["fit-1"]);
    browser.reload();
    browser.sees(".pager", "1 to 1 of 1");

    browser.click(".tabs a", "Tasks");
    browser.sees(".reason", "is blocked: it needs get, which has failed");
    browser.click(".filters button", "120 cancelled");
    browser.sees(".pager", "1 to 50 of 120");
    browser.click(".pager button", "Last");
    browser.sees(".pager", "101 to 120 of 120");
    browser.click("td a", "other-120");
    browser.sees("dialog .badge", "cancelled");
    browser.click("dialog button", "Close");
    browser.click(".filters button", "4 blocked");
    browser.click("td a", "plot");
    browser.sees("dialog .badge", "blocked");
    browser.sees("dialog .reason", "it needs get, which has failed");
    browser.click("dialog button", "Close");
    browser.click("td .reason a", "get");
    browser.sees("dialog .badge", "failed");
}

#[test]
fn tasks_are_found_and_followed_to_their_cause_in_the_dashboard_and_in_a_report() {
    let lab = Lab::new();
    let others = "<sweep><param name='n' range='1..120'/><task id='other-{n}' shell='sleep 600'/></sweep>";
    let get = workflow("flow", "exit 3").replacen("<task", "<task priority='1'", 1);
    submit(&lab, "flow", "10m", &format!("{get}{others}"), &["--max-fails", "none"]);
    wait_until("its first task has failed", || status(&lab, "flow")["failed"] == 1);
    let ids = Vec::from_iter((1..=120).map(|number| format!("other-{number}")));
    lab.run(&Vec::from_iter(["cancel", "flow"].into_iter().chain(ids.iter().map(String::as_str)))).exits(0);
    lab.run(&["wait", "flow"]).exits(1);
    lab.run(&["report", "flow"]).exits(0);
    assert_eq!(lab.api("GET", "/sweeps/flow/rows?stage=9", "").0, 400);

    for setup in Setup::each() {
        let mut browser = dashboard(&lab, Setup { zone: "Asia/Kolkata", ..setup });
        go(&mut browser, "flow", "");
        finds_tasks_by_stage_state_and_words(&mut browser);
        browser.click("dialog button", "Close");
        browser.click("td a", "See all 4");
        browser.sees(".filters button", "holding up plot");
        wait_until("they are listed", || browser.texts("td:first-child > a") == ["get", "fit-1", "fit-10", "fit-2"]);

        browser.open(&format!("file://{}", lab.folder.join("flow-report.html").display()));
        browser.sees(".top", "Times are in UTC+5:30");
        finds_tasks_by_stage_state_and_words(&mut browser);
        assert_eq!(browser.texts(".hint"), [""; 0]);
    }
}

#[test]
fn failures_are_apart_by_cause_and_retry_asks_about_results_that_are_out_of_date() {
    for setup in Setup::each() {
        let lab = Lab::new();
        lab.write("data", "first");
        lab.write(
            "work",
            "#!/bin/sh\ntest $1 -le 2 && exit\nkind=KeyError; test $1 -le 4 && kind=MemoryError\n\
             printf 'starting\\n\\033[1;31m%s: no luck\\033[0m\\n' $kind >&2; exit 1",
        );
        let tasks = "<sweep><param name='n' range='1..34'/>
                     <task id='try-{n}' executable='./work' arguments='{n}' input='data'/></sweep>";
        submit(&lab, "mixed", "1s", tasks, &["--max-fails", "none"]);
        lab.run(&["wait", "mixed"]).exits(1);
        let mut browser = dashboard(&lab, setup);
        go(&mut browser, "mixed", "");
        browser.sees(".cause .log", "KeyError");
        assert_eq!(browser.texts(".cause b"), ["30", "2"]);
        assert_eq!(browser.texts(".cause summary code"), ["KeyError: no luck", "MemoryError: no luck"]);
        assert_eq!(quoted(&mut browser, ".cause .log")[0], "starting\nKeyError: no luck");
        browser.click(".cause button", "Show the other 6");
        browser.sees(".cause .chip", "try-34");
        browser.sees(".chart", "Of 34 tasks, 2 done and 32 failed");
        assert!(progress_has(&mut browser, "failed"));
        browser.picture("failures");

        let attempts = || lab.run(&["status", "mixed", "try-1"]).exits(0)["tasks"][0]["attempts"].clone();
        for (data, choice, runs) in [("second", "Keep their results", 1), ("third", "Run them again", 2)] {
            lab.write("data", data);
            browser.reload();
            browser.click(".cause summary", "MemoryError");
            browser.click(".cause button", "Retry these 2");
            browser.sees("dialog", "2 tasks ran with has changed");
            browser.picture("retry");
            browser.click("dialog button", choice);
            wait_until("the retry is taken", || browser.texts("dialog").is_empty());
            lab.run(&["wait", "mixed"]).exits(1);
            assert_eq!(attempts().as_array().unwrap().len(), runs, "{choice}");
        }
    }
}

#[test]
fn the_page_follows_a_sweep_as_it_grows() {
    let lab = Lab::new();
    let tasks = "<task id='list' shell='until [ -e \"$LAB/go\" ]; do sleep 0.05; done; seq 3' stdout='list'/>
        <repeat most='2' id='rounds'><sweep><param name='x' lines='list'/><task id='fit-{x}' shell='echo loss={x}'/>
        <task id='fix-{x}' after='fit-{x}' if='fit.loss > 2' shell='true'/></sweep></repeat><task id='plot' after='rounds' shell='true'/>";
    submit(&lab, "grows", "1s", tasks, &[]);
    wait_until("its first task runs", || status(&lab, "grows")["running"] == 1);
    let mut browser = dashboard(&lab, Setup::each()[0]);
    go(&mut browser, "grows", "tasks");
    browser.sees(".notice", "The counts leave out the tasks for list");
    browser.sees(".reason", "and so waits for");
    browser.picture("growing");

    lab.write("go", "");
    lab.run(&["wait", "grows"]).exits(0);
    browser.sees(".tile small", "10 done · 4 skipped");
    browser.sees(".tile", "10 of 10 tasks");
    browser.sees(".reason", "is skipped, as its condition");
    tasks_agree(&mut browser, &lab, "grows");
    assert!(browser.texts(".notice").iter().all(|notice| !notice.contains("leave out")));
    browser.picture("grown");
    go(&mut browser, "grows", "");
    browser.sees(".tile small", "10 done · 4 skipped");
    browser.picture("grown-overview");
}

#[test]
fn run_time_leaves_out_yielding_and_short_labels_stay_different() {
    let lab = Lab::new();
    submit(&lab, "pair", "1s", &array(2, "true {n}"), &[]);
    lab.run(&["wait", "pair"]).exits(0);
    lab.run(&["shutdown"]).exits(0);
    let store = rusqlite::Connection::open(lab.state().join("gleaner.db")).unwrap();
    store.execute("UPDATE attempts SET exited = began + 50, closed = began + 50, yielded = 43", []).unwrap();
    let mut browser = dashboard(&lab, Setup::each()[0]);
    go(&mut browser, "pair", "");
    browser.sees(".scatters .chart", "2 tasks against n, up to 7s");

    let sets = [
        vec!["node-01.cluster.example.org", "node-02.cluster.example.org", "ws1"],
        vec!["physics-workstation-1", "physics-workstation-2"],
        vec!["data/experiment-a/samples.csv", "data/experiment-b/samples.csv"],
        vec!["aaaaaaXaaaaaaaaXaaaaaaaaXaaaaaa", "aaaaaaYaaaaaaaaXaaaaaaaaXaaaaaa", "aaaaaaXaaaaaaaaYaaaaaaaaXaaaaaa"],
        vec!["aaaaaaaaaaaaaaaaaaaa", "aaaaaaaaaaaaaaaaaaaaa", "ééééééé😀😀😀😀😀😀😀😀😀"],
    ];
    for (labels, room) in sets.iter().flat_map(|labels| [4, 7, 12].map(|room| (labels, room))) {
        let script = format!("shortened({}, {room})", json!(labels));
        let code = std::fs::read_to_string("crates/http/src/web/page/labels.js").unwrap().replace("export ", "");
        let short: Vec<String> = serde_json::from_value(browser.value(&format!("{{ {code}; {script} }}"))).unwrap();
        assert_eq!(std::collections::BTreeSet::from_iter(&short).len(), labels.len(), "{short:?}");
        assert!(short.iter().all(|label| label.chars().count() <= room), "{short:?}");
    }
}

#[test]
fn a_stopped_sweep_is_retried_to_its_end_and_a_file_in_the_way_is_replaced_only_if_asked() {
    let lab = Lab::new();
    let tasks = "<sweep><param name='n' range='1..12'/>
                 <task shell='test -e \"$LAB/mended\" &amp;&amp; echo {n}' stdout='out/{n}'/></sweep>";
    submit(&lab, "stopped", "1s", tasks, &["--max-fails", "1"]);
    assert_ne!(lab.run(&["wait", "stopped"]).exits(1)["failed"], 12);
    let mut browser = dashboard(&lab, Setup::default());
    go(&mut browser, "stopped", "");
    browser.click(".heading button", "Retry without stopping");
    wait_until("every task has failed", || {
        let status = status(&lab, "stopped");
        status["failed"] == 12 && status["state"] == "failed"
    });

    lab.write("mended", "");
    lab.write("out/3", "mine");
    browser.reload();
    browser.click(".heading button", "Retry 12 tasks");
    browser.sees("dialog", "out/3");
    assert_eq!(
        (browser.texts("dialog .controls button"), lab.read("out/3")),
        (vec!["Replace the files".into()], "mine".into())
    );
    browser.click("dialog button", "Replace the files");
    browser.sees("h1 .badge", "done");
    assert_eq!(lab.read("out/3"), "3\n");
}

#[test]
fn a_live_sweep_with_blocked_tasks_has_no_chance_and_a_pilots_report_forecasts_the_rest() {
    let lab = Lab::new();
    submit(&lab, "trial", "1s", &array(30, "echo {n}"), &["--deadline", "1d", "--pilot", "4"]);
    lab.run(&["wait", "trial"]).exits(0);
    lab.run(&["report", "trial"]).exits(0);
    let get = workflow("flow", "exit 3").replacen("<task", "<task priority='1'", 1);
    submit(
        &lab,
        "flow",
        "10m",
        &format!("{get}<task shell='sleep 600'/>"),
        &["--deadline", "30d", "--max-fails", "none"],
    );
    wait_until("only its last task runs", || {
        let status = status(&lab, "flow");
        status["blocked"] == 4 && status["running"] == 1
    });
    let mut browser = dashboard(&lab, Setup::default());
    go(&mut browser, "flow", "");
    browser.sees(".deadline", "No chance");
    browser.sees(".notice", "none, as 1 task has failed");
    assert!(lab.printed(&["status", "flow"]).contains("none, as 1 task has failed"));
    browser.picture("blocked");

    browser.open(&format!("file://{}", lab.folder.join("trial-report.html").display()));
    browser.sees(".deadline", "No verdict");
    browser.sees(".rest .tile", "26 tasks");
    browser.sees(".rest .tile", "(p90)");
    browser.picture("pilot-report");
}
