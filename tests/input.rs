//! Names and encodings, from the command line to the task and back.

use std::fs;

use crate::support::{Lab, contents};
use crate::{counts, text};

#[test]
fn names_with_brackets_go_to_tasks_and_come_back() {
    let lab = Lab::new();
    for (name, text) in [("in[12].txt", "right\n"), ("in1.txt", "wrong\n"), ("r1.txt", "the user's\n")] {
        lab.write(name, text);
    }
    lab.sweep(
        r#"<tasks><sweep><param name="n" values="1 12"/>
        <task shell="cat in* > 'r[{n}].txt'" input="in[12].txt" output="r[{n}].txt"/></sweep>
        <task shell="cat r* > 'all[new].txt'" input="r[1].txt r[12].txt" output="all[new].txt"/>
        <task shell="cat all* > 'd[new]/last'; touch p1 p2" input="all[new].txt" output="d[new]/last p[0-9]"/></tasks>"#,
    );
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [4, 0, 0, 0]);
    assert_eq!(["d[new]/last", "r1.txt", "p2"].map(|name| lab.read(name)), ["right\nright\n", "the user's\n", ""]);
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [0, 4, 0, 0]);
}

#[test]
fn a_file_that_is_not_unicode_is_refused_until_its_encoding_is_named() {
    let lab = Lab::new();
    fs::write(lab.folder.join("towns"), b"town\n\xcc\xe8\xf0\n").unwrap();
    let refused = lab.run(&["run", "--table", "towns", "--", "echo", "{town}"]).exits(2);
    assert!(text(&refused["errors"][0]["message"]).contains("not UTF-8") && refused["errors"][0]["line"] == 2);
    assert_eq!(lab.printed(&["run", "--table", "towns", "--encoding", "cp1251", "--", "echo", "{town}"]), "Мир\n");
    assert!(
        lab.printed(&["check", "--param", "t=@towns", "--encoding", "latin1", "--", "echo", "{t}"]).contains("Ìèð")
    );
    lab.run(&["check", "--encoding", "latin1", "--", "true"]).exits(2);

    fs::write(lab.folder.join("load"), b"time,busy,note\n60,0.5,\xe9t\xe9\n120,0.5,\n").unwrap();
    for (attribute, code) in [("", 2), ("encoding='latin1'", 0)] {
        lab.sweep(&format!("<gridinfo><trace host='local' file='load' {attribute}/></gridinfo>"));
        lab.run(&["check", "s.xml"]).exits(code);
    }
}

#[test]
fn a_glob_that_would_take_in_its_own_outputs_runs_nothing() {
    let lab = Lab::new();
    lab.write("a.txt", "");
    let refused = lab.run(&["run", "--param", "f=*.txt", "--stdout", "{f}.out.txt", "--", "echo"]).exits(2);
    assert!(text(&refused["errors"][0]["message"]).contains("takes in `a.txt.out.txt`"), "{refused}");
    assert_eq!(contents(&lab.folder), ["a.txt"]);
}
