//! The routes that the Results tab and a task's page draw from, without a browser.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::support::{Lab, exchange};

fn output(lab: &Lab, sweep: u32, task: &str, path: &str) -> (u16, String) {
    let socket = UnixStream::connect(lab.state().join("service.sock")).unwrap();
    exchange(socket, "", "GET", &format!("/api/v1/sweeps/{sweep}/tasks/{task}/output?path={path}"), "")
}

fn get(lab: &Lab, path: &str) -> Value {
    let (status, document) = lab.api("GET", path, "");
    assert_eq!(status, 200, "{document}");
    document
}

#[test]
fn only_a_tasks_own_outputs_are_given_out_and_only_as_it_wrote_them() {
    let lab = Lab::new();
    let at = |name: &str| lab.folder.join(name);
    lab.write("private/sub/f", "PRIV\n");
    lab.write("version", "1");
    // The user's own link, to where there is room, is on the way to the outputs.
    fs::create_dir(at("large-disk")).unwrap();
    symlink(at("large-disk"), at("out")).unwrap();
    lab.sweep(
        r#"<tasks><sweep><param name="x" values="a b"/>
        <task id="{x}" input="version" output="out/{x}" shell="mkdir -p out/{x}/sub; echo own{x} | tee out/{x}/f > out/{x}/sub/f"/>
        </sweep></tasks>"#,
    );
    lab.run(&["run", "s.xml"]).exits(0);
    lab.run(&["ui"]).exits(0);
    let listed = |path| json!({ "path": path, "size": 5, "problem": null });
    assert_eq!(get(&lab, "/sweeps/1/tasks/a/result")["outputs"], json!([listed("out/a/f"), listed("out/a/sub/f")]));
    assert_eq!(output(&lab, 1, "a", "out/a/sub/f"), (200, "owna\n".into()));
    assert_eq!(output(&lab, 1, "a", "out/a/f&first=2"), (200, "ow".into()));

    lab.write("out/a/added", "later");
    let absolute = at("private/sub/f").display().to_string().replace(' ', "%20");
    for path in ["out/b/f", "out/a/../b/f", "out/a/added", "out/a", "version", "private/sub/f", &absolute, ""] {
        assert_eq!(output(&lab, 1, "a", path).0, 404, "{path}");
    }
    fs::remove_file(at("out/a/added")).unwrap();

    let is_refused = |path: &str, why: &str| {
        let (status, answer) = output(&lab, 1, "a", path);
        assert!(status == 409 && answer.contains(why), "{path}: {status} {answer}");
        assert!(get(&lab, "/sweeps/1/tasks/a/result")["outputs"].to_string().contains(why));
    };
    File::open(at("out/a/f")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(output(&lab, 1, "a", "out/a/f").0, 200);
    lab.write("out/a/f", "edit\n");
    is_refused("out/a/f", "has changed");
    fs::remove_file(at("out/a/f")).unwrap();
    is_refused("out/a/f", "moved or removed");
    symlink(at("private/sub/f"), at("out/a/f")).unwrap();
    is_refused("out/a/f", "is a link");
    fs::remove_dir_all(at("out/a/sub")).unwrap();
    symlink(at("private/sub"), at("out/a/sub")).unwrap();
    is_refused("out/a/sub/f", "is a link");

    // The user's link may be pointed elsewhere, but what is found there is not the task's file.
    lab.write("private/b/f", "PRIV\n");
    fs::remove_file(at("out")).unwrap();
    symlink(at("private"), at("out")).unwrap();
    assert_eq!(output(&lab, 1, "b", "out/b/f").0, 409);

    fs::remove_file(at("out")).unwrap();
    lab.write("version", "2");
    lab.run(&["run", "s.xml"]).exits(0);
    assert_eq!(output(&lab, 2, "b", "out/b/f"), (200, "ownb\n".into()));
    assert_eq!(output(&lab, 1, "b", "out/b/f").0, 404);
    assert_eq!(get(&lab, "/sweeps/1/tasks/b/result")["superseded"], true);
}

#[test]
fn rows_are_read_in_columns_and_changes_say_which() {
    let lab = Lab::new();
    lab.run(&["run", "--param", "x=1..4", "--", "sh", "-c", "echo y=0.$0; test $0 != 3", "{x}"]).exits(1);
    lab.run(&["ui"]).exits(0);
    let changes = get(&lab, "/sweeps/1/results/changes?after=0");
    let runs = [("done", 2), ("failed", 1), ("done", 1)].map(|(it, count)| json!({ "outcome": it, "count": count }));
    assert_eq!([&changes["outcomes"], &changes["ended"]], [&json!(runs), &json!([0, 1, 2, 3])]);
    assert_eq!(get(&lab, &format!("/sweeps/1/results/changes?after={}", changes["next"]))["ended"], json!([]));

    let columns = get(&lab, "/sweeps/1/results/columns?rows=0,2-9&value=y&value=absent&shared_values=true");
    assert_eq!(columns["positions"], json!([0, 2, 3]));
    assert_eq!(columns["values"], json!([{ "name": "y", "texts": ["0.1", "0.3", "0.4"], "codes": [1, 2, 3] }]));
    assert_eq!(columns["figures"]["exit_code"], json!([0.0, 1.0, 0.0]));
    assert_eq!(columns["shared_values"], json!(["y"]));
    for rows in ["3-1", "x", "-1", "1,,2", "0-10000", "0-99999999999"] {
        assert_eq!(lab.api("GET", &format!("/sweeps/1/results/columns?rows={rows}"), "").0, 400, "{rows}");
    }
}
