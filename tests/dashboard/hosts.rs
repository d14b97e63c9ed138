//! The pages about hosts, held against what the terminal and the hosts' histories say.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use crate::support::browser::Setup;
use crate::support::{Browser, Lab, wait_until};
use crate::{number, text};

fn open_at(lab: &Lab, setup: Setup, place: &str) -> Browser {
    let mut browser = Browser::start_with(setup);
    browser.open(&format!("{}#{place}", text(&lab.run(&["ui"]).exits(0)["url"])));
    browser
}

/// The page and `host list` both show this state, and a reason with these words.
#[track_caller]
fn both_say(lab: &Lab, browser: &mut Browser, state: &str, words: &str) {
    browser.sees("h1 .badge", state);
    browser.sees(".standing", &words[1..]);
    let listed = lab.printed(&["host", "list"]);
    assert!(listed.lines().any(|line| line.contains(state) && line.contains(words)), "{listed}");
}

#[test]
fn a_host_has_one_row_and_one_reason_in_the_terminal_and_on_the_page() {
    for setup in Setup::each() {
        let lab = Lab::new();
        lab.write("pool.xml", "<apst><compute><host id='ws1' cpus='1'/></compute></apst>");
        lab.run(&["host", "add", "pool.xml"]).exits(0);
        lab.sweep(
            r#"<compute><host id="big" cpus="1" setup='test -e "$LAB/mended"'/></compute>
               <tasks><task shell='until test -e "$LAB/go"; do sleep 0.2; done'/><task shell="sleep 600"/></tasks>"#,
        );
        lab.run(&["submit", "s.xml"]).exits(0);
        let mut browser = open_at(&lab, setup, "/hosts");
        browser.sees("td", "it cannot run s: ");
        assert_eq!(browser.texts("td:has(a)"), ["ws1also called big"]);
        assert_eq!(lab.run(&["host", "list"]).exits(0)["hosts"].as_array().unwrap().len(), 1);
        browser.picture("hosts");

        browser.value("location.hash = '/hosts/big'");
        both_say(&lab, &mut browser, "unusable", "it cannot run s: ");
        browser.sees(".standing", "setup");
        browser.sees(".hint", "Press Try again now, or run gleaner host enable ws1");
        lab.write("mended", "");
        browser.click("button", "Try again now");
        both_say(&lab, &mut browser, "connected", "1 task running");

        browser.double_click("button", "Drain", |browser| browser.sees("button", "Enable"));
        both_say(&lab, &mut browser, "drained", "1 task still running");
        let plan = lab.run(&["plan", "--", "true"]).json.to_string();
        assert!(plan.contains("its only host, ws1, is drained"), "{plan}");
        browser.picture("host-drained");
        browser.sees("button", "Move its tasks now");
        // A press that comes soon after a double click may be taken for part of it, so this presses until it acts.
        wait_until("nothing runs", || {
            browser.value("[...document.querySelectorAll('button')].find((it) => it.textContent === 'Move its tasks now')?.click()");
            browser.texts(".standing span") == ["It takes no new work."]
        });

        lab.run(&["host", "reserve", "big", "--until", "90m"]).exits(0);
        browser.click("button", "Enable");
        both_say(&lab, &mut browser, "reserved", "it is reserved for 1h");
        browser.click("button", "Release");
        both_say(&lab, &mut browser, "connected", "1 task running");

        browser.value("location.hash = '/hosts/ws2'");
        browser.sees(".empty", "There is no host ws2; did you mean ws1?");
        browser.click(".empty a", "See the hosts");
        browser.sees("td a", "ws1");
    }
}

#[test]
fn an_old_history_is_shown_by_the_readers_hours_with_its_outages_and_gaps() {
    let zone = TimeZone::fixed(Offset::from_seconds(19_800).unwrap());
    // The week of history ends 93 days and a few hours ago, so its age rounds alike at any time of day.
    let start = (Timestamp::now() - SignedDuration::from_hours(100 * 24 + 6)).to_zoned_datetime(zone);
    let began = start.timestamp().as_second() - i64::from(start.minute()) * 60 - i64::from(start.second());
    let first_cell = i64::from(start.weekday().to_monday_zero_offset()) * 24 + i64::from(start.hour());
    let mut rows = String::from("time,busy,interval\n");
    let mut expected = vec![String::new(); 168];
    for hour in 0..168 {
        let percent = hour * 37 % 100;
        let (busy, words) = match hour {
            150..153 => (Some("down".into()), "outage for 100% of the time".into()),
            156..162 => (None, "not watched".into()),
            _ => (Some(format!("{percent}%")), format!("{percent}%")),
        };
        for end in (1..=12).map(|part| began + hour * 3600 + part * 300) {
            rows.extend(busy.iter().map(|busy| format!("{end},{busy},300\n")));
        }
        let cell = (first_cell + hour) as usize % 168;
        let day = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"][cell / 24];
        expected[cell] = format!("{day} {:02}:00: {words}", cell % 24);
    }
    let lab = Lab::new();
    lab.write("load.csv", &rows);
    lab.run(&["history", "import", "load.csv", "--hosts", "ws1"]).exits(0);
    let utilization = number(&lab.run(&["host", "list"]).exits(0)["hosts"][0]["utilization"]);

    for setup in Setup::each() {
        let mut browser = open_at(&lab, Setup { zone: "Asia/Kolkata", ..setup }, "/hosts");
        browser.sees("tr", "known only from imported historyno samples for 93d");
        browser.sees("td.number", &format!("{:.0}%", utilization * 100.0));
        browser.click("td a", "ws1");
        browser.sees(".notice", "no samples from the last day. This is the end of its history");
        browser.sees(".tile", &format!("{:.0}%", utilization * 100.0));
        browser.sees(".chart", "watched for 63% of the time, with outages in 13%");
        browser.sees(".card small", "in UTC+5:30");
        let cells = browser.value("[...document.querySelectorAll('.heat td')].map((cell) => cell.title)");
        assert_eq!(serde_json::from_value::<Vec<String>>(cells).unwrap(), expected);
        let looks = "new Set([': 0%', 'outage', 'not watched'].map((words) =>
            getComputedStyle(document.querySelector(`.heat [title*='${words}']`)).backgroundImage)).size";
        assert_eq!(browser.value(looks), 3);
        browser.picture("host-old");
    }
}

#[test]
fn a_host_that_builds_an_environment_says_so_with_the_builds_last_line() {
    let lab = Lab::new();
    lab.write("requirements.txt", "numpy\n");
    // Only the page is tried here, so a `uv` that never ends stands in for a long build.
    lab.write("tools/uv", "#!/bin/sh\ncase $1 in --version) echo uv 0.9.0; exit ;; esac\necho Downloading numpy >&2\nwhile [ -d \"$LAB\" ] && [ ! -e \"$LAB/stop\" ]; do sleep 0.2; done; exit 1");
    lab.sweep(
        r#"<compute><host id="ws1" cpus="1" setup='PATH="$LAB/tools:$PATH"'/></compute>
           <tasks environment="requirements.txt"><task shell="true"/></tasks>"#,
    );
    lab.run(&["submit", "s.xml"]).exits(0);
    let mut browser = open_at(&lab, Setup::default(), "/sweeps/s");
    browser.sees(".notice", "the environment requirements.txt");
    browser.sees(".notice", "ws1 is ");
    browser.picture("building");
    browser.value("location.hash = '/hosts/ws1'");
    browser.sees(".standing", "Downloading numpy");
    both_say(&lab, &mut browser, "building", "the environment requirements.txt");
    lab.write("stop", "");
    browser.sees("h1 .badge", "unusable");
}
