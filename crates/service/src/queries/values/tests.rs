use proptest::prelude::*;

use super::*;

fn listed(reading: &ResultValues) -> String {
    Vec::from_iter(reading.values.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
}

fn found(text: &str, is_cut: bool) -> String {
    let mut reading = ResultValues::default();
    reading.scan_text(text, is_cut);
    listed(&reading.merged())
}

#[test]
fn a_number_after_a_colon_is_a_value_and_prose_is_not() {
    for (text, values) in [
        ("accuracy: 0.90\nTest accuracy: 0.92.", "accuracy=0.92"),
        ("3/3 - loss: 1e-3 - val/acc:0.5, top1 : 92.5% (ok: True)", r#"loss=1e-3 ok=true top1="92.5%" val/acc=0.5"#),
        ("a: 1 epoch=3, loss: nan lr=2", r#"a=1 epoch=3 loss="NaN" lr=2"#),
        ("Warning: slow\nat: 12:30:01 host:8080 main.py:12 n: 1,234 day: 2026-01-02 v: 1.2.3", ""),
        ("note=see step: 4 q='a: 1'", r#"note="see step: 4" q="a: 1""#),
        ("loss=0.25\n{\"n\": 1}\nbaseline loss: 0.9, n: 2", "loss=0.25 n=1"),
    ] {
        assert_eq!(found(text, false), values);
    }
}

#[test]
fn pairs_are_found_among_other_words() {
    for (text, values) in [
        ("epoch 3: loss=0.50, acc = -1e-3; ok=True", "acc=-1e-3 loss=0.50 ok=true"),
        ("a=1\nb=2\na=3", "a=3 b=2"),
        ("id=007 who='a b=c' note=two words", r#"id="007" note="two words" who="a b=c""#),
        ("9/10 [val/loss=nan, top=-inf]", r#"top="-Infinity" val/loss="NaN""#),
        ("empty= url=http://h/?a=b size=[1, 2]", r#"empty="" size=[1, 2] url="http://h/?a=b""#),
        ("if a == b, run --rate=3 =====", ""),
        ("\u{1b}[32mloss\u{1b}[0m=1", "loss=1"),
    ] {
        assert_eq!(found(text, false), values);
    }
}

#[test]
fn json_is_found_on_one_line_or_many() {
    for (text, values) in [
        ("go\n{\n \"a\": {\"b\": 1},\n \"c\": [\n  1,\n  2\n ]\n}\nd=4", "a.b=1 c=[1,2] d=4"),
        ("INFO {\"a\": 1} {\"a\": 2, \"s\": \"x=1\"}", r#"a=2 s="x=1""#),
        (r#"{"a": NaN, "b": [-Infinity], "c": "\": NaN"}"#, r#"a="NaN" b=["-Infinity"] c="\": NaN""#),
        (r#"{"n": 123456789012345678901234567890.10}"#, "n=123456789012345678901234567890.10"),
        (r#"step=2 best={"loss": 1}"#, "best.loss=1 step=2"),
        ("{\"a\": 1, \"b\n{\"c\": 3}\n{'d': 4} e=5", "c=3 e=5"),
    ] {
        assert_eq!(found(text, false), values);
    }
}

#[test]
fn the_inside_of_an_object_is_not_taken_for_the_whole() {
    let inside = "\n \"inner\": {\"loss\": 1},\n \"list\": [\n  {\"loss\": 2}\n ]\n}\n{\"last\": 3}";
    assert_eq!(found(&format!("ss=9{inside}"), true), "last=3");
    assert_eq!(found(&format!("{{\n \"a\": oops,{inside}"), false), "last=3");
}

#[test]
fn a_huge_file_is_read_from_its_end_and_a_binary_one_not_at_all() {
    let (file, mut reading) = (tempfile::NamedTempFile::new().unwrap(), ResultValues::default());
    std::fs::write(&file, b"a=1\n\0\0\0\0").unwrap();
    assert!(!reading.scan_file(file.path(), "f").unwrap());
    std::fs::write(&file, format!("first=1\n{}\nlast=é\n", "é".repeat(LONGEST_READ.0 as usize / 2))).unwrap();
    assert!(reading.scan_file(file.path(), "f").unwrap());
    assert_eq!(listed(&reading), "last=\"é\"");
    assert!(reading.unread.unwrap().starts_with("only the last"));
}

proptest! {
    #[test]
    fn any_text_gives_valid_json(text in r#"([\[\]{}"'=:,\\ \né1a]|NaN|"a":){0,40}"#, is_cut: bool) {
        let mut reading = ResultValues::default();
        reading.scan_text(&text, is_cut);
        prop_assert!(serde_json::from_str::<Values>(&serde_json::to_string(&reading.values).unwrap()).is_ok());
    }
}
