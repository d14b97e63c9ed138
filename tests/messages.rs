//! Common mistakes get one message that names what is at fault, and says what to do.

use crate::support::Lab;

/// The exit status of a line as it is typed into a shell, and all that it prints.
fn typed(lab: &Lab, line: &str) -> (String, String) {
    let printed = lab.paste(&format!("gleaner {line} 2>&1; echo $?"));
    let (said, status) = printed.trim_end().rsplit_once('\n').unwrap();
    (status.into(), said.into())
}

/// Each line is bad input, with just one error that has all of those texts.
#[track_caller]
fn refused(lab: &Lab, cases: &[(&str, &[&str])]) {
    for (line, texts) in cases {
        let (status, said) = typed(lab, line);
        assert_eq!((&*status, said.matches("error:").count()), ("2", 1), "{line}\n{said}");
        assert!(texts.iter().all(|text| said.contains(text)), "{line}\n{said}");
    }
}

#[track_caller]
fn warned(lab: &Lab, line: &str, text: &str) {
    let (status, said) = typed(lab, line);
    assert!(status == "0" && said.contains("warning:") && said.contains(text), "{line}\n{said}");
}

#[test]
fn words_that_a_shell_split_off_a_flag_are_explained_once() {
    let lab = Lab::new();
    for number in 10..29 {
        lab.write(&format!("res/{number}.json"), "{\"loss\": 1}");
        lab.write(&format!("xml/{number}.xml"), "<data/>");
        lab.write(&format!("runs/{number}/binary"), "\0");
    }
    refused(
        &lab,
        &[
            (
                "run --input res/* -- true",
                &["`res/11.json` and the 17 words", "--input 'res/*.json', or repeat --input"],
            ),
            ("check --input xml/* -- true", &["--input 'xml/*.xml'"]),
            ("check --input runs/* -- true", &["--input 'runs/*'"]),
            ("check --input res/10.json --output runs/10/binary runs/10/binary -- true", &["repeat --output"]),
            ("check --param lr=0.1 0.2 0.3 -- true", &["commas", "--param lr=0.1,0.2"]),
            ("check --param x=1 x=2 -- true", &["--param x=1,2"]),
            ("check --hosts ws1 ws2 -- true", &["--hosts ws1,ws2"]),
        ],
    );
}

#[test]
fn what_stands_in_place_of_a_sweep_file_gets_its_own_flag() {
    let lab = Lab::new();
    lab.write("cmds.txt", "echo a\nsort <b >c\n");
    lab.write("rows.csv", "a,b\n1,2\n");
    lab.write("train.py", "print(1)\n");
    refused(
        &lab,
        &[
            ("run cmds.txt", &["--commands cmds.txt"]),
            ("check rows.csv", &["--table rows.csv"]),
            ("check python3 train.py", &["gleaner run -- python3 train.py"]),
            ("check python3 train.py --lr 1", &["put `--` before the program's name"]),
            ("check train.py", &["after `--`"]),
            ("check echo {} ::: a b", &["--param x=a,b,c"]),
            ("check absent.xml", &["cannot read absent.xml", "my sweep/absent.xml"]),
        ],
    );
}

#[test]
fn a_blank_or_wrong_cell_is_named_with_its_line_and_column() {
    let lab = Lab::new();
    lab.write("sheet.csv", "sample,fastq_2,size\na,a.fq,1G\n\nb,,lots\nc,,1G\n");
    lab.write("a.fq", "");
    refused(
        &lab,
        &[
            ("run --table sheet.csv --input {fastq_2} -- true", &["sheet.csv:4:2", "`fastq_2`", "{fastq_2:opt}"]),
            ("check --table sheet.csv --memory {size} -- true", &["--memory", "line 4 of sheet.csv, column `size`"]),
        ],
    );
    warned(&lab, "check --table sheet.csv -- wc {fastq_2}", "sheet.csv:4:2");
}

#[test]
fn placeholders_of_gnu_parallel_and_slips_are_translated() {
    let lab = Lab::new();
    let with = |flags: &str| format!("check --param r1=in/a.fq,in/b.fq {flags}");
    refused(
        &lab,
        &[
            ("run --param r1=a.fq,b.fq --output 'o/{r1/.}.txt' -- true", &["--output", "`{r1:stem}`"]),
            (&with("-- echo {r1.}"), &["`{r1:dir}/{r1:stem}`"]),
            (&with("--shell 'echo {r1//}'"), &["--shell", "`{r1:dir}`"]),
            (&with("--output 'o/{/}' -- true"), &["--output", "`{r1:name}`"]),
            (&with("--stdout 'o/{}' -- true"), &["--stdout", "`{r1}`"]),
            (&with("--output 'o/{r1:steam}' -- true"), &["did you mean `{r1:stem}`"]),
            (&with("--output 'o/{read}' -- true"), &["`{read}` is not a parameter", "r1"]),
            (&with("--output o/all -- true"), &["two tasks write", "put `{r1}` in it"]),
        ],
    );
    warned(&lab, &with("-- gzip {}"), "`{}` is `{r1}` here");
}

#[test]
fn values_with_spaces_between_them_are_told_of_commas() {
    let lab = Lab::new();
    refused(
        &lab,
        &[
            ("run --param 'lr=0.1 0.2 0.3' -- echo {lr}", &["separate values with commas, as in 0.1,0.2,0.3"]),
            ("check --param 'n=1;2' -- echo {n}", &["commas"]),
            ("check --sample 2 --param 'n=choice:1 2' -- echo {n}", &["commas"]),
        ],
    );
    warned(&lab, "check --param 'opt=adam sgd' -- echo {opt}", "adam,sgd");
    warned(&lab, "check --param 'opt=adam, sgd' -- echo {opt}", "` sgd`");
    assert_eq!(lab.printed(&["run", "--param", "size=\"3 4\"", "--", "echo", "{size}"]), "3 4\n");
}

#[test]
fn a_number_with_no_unit_is_asked_for_one() {
    let lab = Lab::new();
    for command in ["forecast", "run"] {
        warned(&lab, &format!("{command} --cost 4.05 -- true"), "give a unit, as in 4.05s");
    }
    refused(
        &lab,
        &[
            ("check --timeout 60 -- true", &["--timeout", "as in 60s"]),
            ("check --memory 8 -- true", &["--memory", "8G"]),
            ("wait --timeout 60", &["--timeout", "as in 60s"]),
        ],
    );
}

#[test]
fn a_one_liner_that_cannot_run_again_names_the_file_at_fault() {
    let lab = Lab::new();
    lab.write("say.sh", "echo one");
    lab.write("mine.txt", "");
    lab.printed(&["run", "--", "sh", "say.sh"]);
    lab.write("say.sh", "echo two, and more");
    for (line, named) in [
        ("run -- sh say.sh", "`say.sh` has changed"),
        ("run --stdout mine.txt -- true", "mine.txt"),
        ("run --input absent.txt -- true", "--input: the input `absent.txt`"),
    ] {
        let (status, said) = typed(&lab, line);
        assert!(status == "2" && said.contains(named) && !said.contains("COMMAND"), "{line}\n{said}");
    }
}

#[test]
fn a_task_that_fits_no_host_is_told_the_numbers() {
    let lab = Lab::new();
    lab.sweep("<compute><host id='h1' cpus='2' memory='1G'/></compute>");
    for (line, numbers) in [
        ("run s.xml --cpus 4 -- true", "needs 4 CPUs, and h1 has 2"),
        ("forecast s.xml --memory 3G -- true", "needs 3G of memory, and h1 has 1G"),
    ] {
        let (status, said) = typed(&lab, line);
        assert!(status == "3" && said.contains(numbers), "{line}\n{said}");
    }
}
