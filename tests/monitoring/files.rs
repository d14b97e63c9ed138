//! Real sysstat, CSV, and what becomes of imported history.

use std::fs::File;

use super::monitors::{sadc, sadf};
use super::{DAY, export, import, now, number, samples};
use crate::support::{Finished, Lab};
use crate::text;

/// A row for each minute of the last `days`, but for one hour in ten.
fn minutes(days: f64, busy: f64) -> String {
    let end = (now() / 3600.0).floor() * 3600.0;
    let rows = (0..(days * 1440.0) as u32).filter(|back| back / 60 % 10 != 9);
    rows.fold("time,busy\n".into(), |text, back| text + &format!("{},{busy}\n", end - f64::from(back) * 60.0))
}

#[test]
fn every_form_of_real_sadf_output_gives_the_same_history() {
    const ZONE: &str = "CET-1CEST,M3.5.0,M10.5.0/3";
    let recorder = Lab::new();
    let file = sadc(&recorder.folder);
    let forms =
        ["", "-U", "-T", "-- -A", "-- -u ALL -P ALL", "-h -- -u -r -P ALL"].map(|options| sadf(&file, options, ZONE));
    let commas = forms[0].replace('.', ",");
    let histories = forms.iter().chain([&commas]).map(|form| {
        let lab = Lab::new();
        lab.write("sa.txt", form);
        let mut command = lab.command(&["--json", "history", "import", "-", "--hosts", "ws1"]);
        command.env("TZ", ZONE).stdin(File::open(lab.folder.join("sa.txt")).unwrap());
        assert!(number(&Finished::of(command.spawn().unwrap()).exits(0)["imports"][0]["added"]) >= 1.0);
        export(&lab, &[])
    });
    let histories = Vec::from_iter(histories);
    assert!(histories.iter().all(|history| *history == histories[0]), "{histories:?}");

    recorder.write("sa.txt", &forms[0]);
    recorder.sweep("<compute><host id='ws1'/></compute><gridinfo><sadf host='ws1' file='sa.txt'/></gridinfo>");
    import(&recorder, &["s.xml"]);
    assert_eq!(export(&recorder, &["s.xml"]), histories[0]);
    assert!(text(&recorder.run(&["history", "import", "sa"]).exits(2)["errors"][0]["message"]).contains("sadf -d"));
}

#[test]
fn an_export_is_read_back_whole_and_a_second_import_changes_nothing() {
    let (lab, other) = (Lab::new(), Lab::new());
    lab.write("a.csv", &minutes(5.0, 0.25));
    lab.write(
        "b.csv",
        "host,time,busy,interval,jobs,job_seconds,job_squares\n\"=1+1,\"\"b\"\"\",1700000000.5,0.5,7,2,3,5\n",
    );
    assert_eq!(import(&lab, &["a.csv", "--hosts", "ws1"])[0]["added"], 4.5 * DAY);
    import(&lab, &["b.csv"]);
    let exported = export(&lab, &[]);
    assert!(exported.contains("\n\"'=1+1,\"\"b\"\"\",1700000000.5,0.5,7,2,3,5\n"), "{exported}");
    assert!(samples(&lab, "ws1").len() < 2 * 1440 + 3 * 288);

    let again = import(&lab, &["a.csv", "--hosts", "ws1"]);
    assert_eq!([&again[0]["added"], &again[0]["known"]], [0.0, 4.5 * DAY]);
    other.write("all.csv", &exported);
    import(&other, &["all.csv"]);
    assert_eq!([export(&lab, &[]), export(&other, &[])], [exported.as_str(); 2]);

    let traced = Lab::new();
    traced.write("all.csv", &exported);
    traced.sweep("<compute><host id='ws1'/></compute><gridinfo><trace host='ws1' file='all.csv'/></gridinfo>");
    import(&traced, &["s.xml"]);
    assert_eq!(export(&traced, &[]), export(&lab, &["--hosts", "ws1"]));
}

#[test]
fn history_imported_under_a_name_is_found_at_the_first_contact() {
    let lab = Lab::new();
    lab.write("load.csv", &minutes(1.0, 0.75));
    import(&lab, &["load.csv", "--hosts", "ws1"]);
    let stranger = &lab.run(&["host", "list"]).exits(0)["hosts"][0];
    assert!(stranger["cores"].is_null() && stranger["speed"].is_null() && stranger["id"] == "ws1");

    lab.sweep("<compute><host id='ws1'><command prefix='env'/></host></compute>");
    let met = &lab.run(&["host", "list", "s.xml"]).exits(0)["hosts"][0];
    assert!((number(&met["utilization"]) - 0.75).abs() < 0.01 && number(&met["cores"]) >= 1.0);
    assert_eq!(import(&lab, &["load.csv", "--hosts", "ws1"])[0]["added"], 0.0);
    assert_eq!(lab.run(&["host", "list"]).exits(0)["hosts"].as_array().unwrap().len(), 1);
}

#[test]
fn a_bad_file_is_named_with_its_line_and_nothing_is_imported() {
    let lab = Lab::new();
    lab.write("good.csv", "time,busy\n60,0.5\n");
    lab.write("bad.csv", "time,busy\n60,0.5\n120,lots\n");
    lab.write("bad.txt", "# hostname;interval;timestamp;CPU;%user;%iowait;%idle\nws;60;60;-1;1;0\n");
    let errors =
        &lab.run(&["history", "import", "good.csv", "bad.csv", "bad.txt", "--hosts", "ws1"]).exits(2)["errors"];
    assert_eq!(
        [0, 1].map(|at| format!("{}:{}", text(&errors[at]["file"]), errors[at]["line"])),
        ["bad.csv:3", "bad.txt:2"]
    );
    lab.run(&["history", "export"]).exits(3);
}

#[test]
fn a_file_that_names_no_host_is_about_the_one_that_it_is_called_after() {
    let lab = Lab::new();
    for name in ["ws1.csv", "ws2.csv", "last week.csv"] {
        lab.write(name, "time,busy,interval\n1700000000,0.5,60\n");
    }
    for host in ["ws1", "ws2"] {
        import(&lab, &[&format!("{host}.csv")]);
        assert_eq!(samples(&lab, host).len(), 1);
    }
    let mut piped = lab.command(&["--json", "history", "import", "-"]);
    piped.stdin(File::open(lab.folder.join("ws1.csv")).unwrap());
    for refused in [Finished::of(piped.spawn().unwrap()), lab.run(&["history", "import", "last week.csv"])] {
        assert!(text(&refused.exits(2)["errors"][0]["message"]).contains("--hosts"));
    }
}

#[test]
fn rows_from_the_future_are_left_out_with_a_warning() {
    let lab = Lab::new();
    lab.write("load.csv", &format!("time,busy,interval\n{},0.5,60\n{},0.5,60\n", now() - 60.0, now() + 999.0 * DAY));
    let imported = lab.run(&["history", "import", "load.csv", "--hosts", "ws1"]).exits(0);
    assert!(text(&imported["warnings"][0]["message"]).contains("into the future"));
    assert_eq!(samples(&lab, "ws1").len(), 1);
}
