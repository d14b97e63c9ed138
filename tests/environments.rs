//! `--environment`, with the real uv, micromamba and apptainer. The packages are made here, so no test needs an index.

mod builders;
mod kinds;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::slurm::Partition;
use crate::support::{Finished, Lab, Login, Pool, contents, wait_until};
use crate::{counts, text};

/// A host has only these, so it has `python3` and neither `python` nor any tool that builds environments.
const BARE: &str = "export PATH=/usr/bin:/bin UV_OFFLINE=1";

/// The folder with a program that `tests/install-tools` installs.
pub(crate) fn tool_folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools").join(name).join("bin")
}

/// A `setup` that gives a host uv.
fn with_uv() -> String {
    let folder = tool_folder("uv");
    assert!(folder.exists(), "this suite cannot run without uv; tests/run installs it");
    format!("{BARE}; PATH={}:$PATH", folder.display())
}

/// `gleaner run` for a user who has uv, and whose caches are the lab's.
fn command(lab: &Lab, arguments: &[&str]) -> Command {
    let mut command = lab.command(&[&["--json", "run"], arguments].concat());
    let path = format!("{}:{}", tool_folder("uv").display(), std::env::var("PATH").unwrap());
    command.env("PATH", path).env("UV_CACHE_DIR", lab.state().with_file_name("uv")).env("UV_OFFLINE", "1");
    command
}

fn run(lab: &Lab, arguments: &[&str]) -> Finished {
    Finished::of(command(lab, arguments).spawn().unwrap())
}

/// Packs the files, each a name and a text, with Python's module `zipfile` or `tarfile`.
fn pack(module: &str, archive: &Path, files: &[(&str, &str)]) {
    let contents = Lab::new();
    for (name, text) in files {
        contents.write(name, text);
    }
    fs::create_dir_all(archive.parent().unwrap()).unwrap();
    let tops = fs::read_dir(&contents.folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut python = Command::new("/usr/bin/python3");
    assert!(
        python
            .args(["-m", module, "-c"])
            .arg(archive)
            .args(tops)
            .current_dir(&contents.folder)
            .status()
            .unwrap()
            .success()
    );
}

/// Makes the package `answer` in that folder. Its module has `VERSION`, which its program `answer` prints.
fn add_wheel(folder: &Path, version: u32) {
    let info = |name: &str| format!("answer-{version}.dist-info/{name}");
    let files = [
        ("answer.py", &*format!("VERSION = {version}\ndef main(): print(VERSION)\n")),
        (&info("METADATA"), &format!("Metadata-Version: 2.1\nName: answer\nVersion: {version}\n")),
        (&info("WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        (&info("entry_points.txt"), "[console_scripts]\nanswer = answer:main\n"),
        (&info("RECORD"), ""),
    ];
    pack("zipfile", &folder.join(format!("answer-{version}-py3-none-any.whl")), &files);
}

/// A project whose `requirements.txt` takes version 1 of `answer` from a second file.
fn project() -> Lab {
    let lab = Lab::new();
    add_wheel(&lab.folder.join("wheels"), 1);
    add_wheel(&lab.folder.join("wheels"), 2);
    lab.write("requirements.txt", "--no-index\n-f wheels\n-r pins/base.txt\n");
    lab.write("pins/base.txt", "answer==1\n");
    lab
}

/// The folders of the builds that have been started under a home folder.
fn builds(home: &Path) -> Vec<PathBuf> {
    let pattern = format!("{}/.cache/gleaner/environments/*-*/[0-9]*", home.display());
    glob::glob(&pattern).unwrap().flatten().collect()
}

/// The arguments for a sweep with `requirements.txt` on the pool's hosts.
fn on<'a>(config: &'a Path, hosts: &'a str, setup: &'a str, rest: &[&'a str]) -> Vec<&'a str> {
    let flags = ["--hosts", hosts, "--ssh-config", config.to_str().unwrap(), "--setup", setup];
    [&flags[..], &["--environment", "requirements.txt"], rest].concat()
}

#[test]
fn a_bare_host_gets_uv_and_the_packages_and_builds_again_only_after_an_edit() {
    let lab = project();
    let pool = Pool::apart_from(&lab, 1);
    let config = pool.config();
    lab.write("show.py", "import answer, sys\nprint(answer.VERSION * int(sys.argv[1]))\n");
    let sweep = |values: &str, flags: &[&str]| {
        let task = ["--param", values, "--stdout", "out/{x}", "--", "python", "show.py", "{x}"];
        run(&lab, &on(&config, "h0", BARE, &[flags, &task].concat()))
    };
    let first = sweep("x=1..2", &[]);
    assert!(first.stderr.contains("h0: building the environment requirements.txt"), "{}", first.stderr);
    assert_eq!(counts(&first.exits(0)), [2, 0, 0, 0]);
    assert_eq!(counts(&sweep("x=1..3", &[]).exits(0)), [1, 2, 0, 0]);
    assert_eq!((lab.read("out/3"), builds(&pool.home(0)).len()), ("3\n".into(), 1));
    let parts = lab.run(&["results"]).exits(0)["results"][0]["provenance"].take();
    assert!(parts.as_array().unwrap().iter().any(|it| it["kind"] == "environment" && it["path"] == "requirements.txt"));

    lab.write("pins/base.txt", "answer==2\n");
    let refused = sweep("x=1..3", &[]);
    assert!(
        refused.stderr.contains("the environment requirements.txt has changed in `pins/base.txt`"),
        "{}",
        refused.stderr
    );
    refused.exits(2);
    assert_eq!(counts(&sweep("x=1..3", &["--rerun-changed"]).exits(0)), [3, 0, 0, 0]);
    assert_eq!((lab.read("out/3"), builds(&pool.home(0)).len()), ("6\n".into(), 2));

    lab.run(&["clean"]).exits(0);
    assert_eq!(builds(&pool.home(0)).len(), 2);
    lab.run(&["clean", "--cache"]).exits(0);
    assert!(!pool.home(0).join(".cache/gleaner/environments").exists());
    assert_eq!(counts(&sweep("x=1..3", &[]).exits(0)), [0, 3, 0, 0], "results outlast their environment's build");
}

#[test]
fn a_host_that_cannot_build_is_left_out_with_the_builds_own_error() {
    let lab = Lab::new();
    let pool = Pool::start(&[Login::Quiet, Login::Noisy]);
    add_wheel(&pool.home(0).join("wheels"), 1);
    add_wheel(&pool.home(1).join("wheels"), 2);
    lab.write("requirements.txt", "--no-index\nanswer==1\n");
    let setup = format!("{}; export UV_FIND_LINKS=$HOME/wheels", with_uv());
    let task = ["--shell", r#"until [ -e ~/open ]; do sleep 0.1; done; answer"#, "--stdout", "out"];
    let both = command(&lab, &on(&pool.config(), "h0,h1", &setup, &task)).spawn().unwrap();
    wait_until("h1 has failed", || lab.run(&["status", "1"]).json["hosts"][1]["state"] == "unusable");
    fs::write(pool.home(0).join("open"), "").unwrap();

    let both = Finished::of(both);
    assert!(both.stderr.contains("h1: left out: the environment requirements.txt cannot be built"), "{}", both.stderr);
    let problem = both.exits(0)["hosts"][1]["problem"].take();
    assert!(text(&problem).contains("answer==1") && text(&problem).contains("/1/log"), "{problem}");
    assert_eq!(lab.read("out"), "1\n");
    assert_ne!(run(&lab, &on(&pool.config(), "h1", &setup, &["--", "answer"])).code, 0);
}

#[test]
fn hosts_use_the_index_that_their_pip_has_and_versions_that_differ_are_named() {
    let lab = Lab::new();
    let pool = Pool::start(&[Login::Quiet, Login::Quiet]);
    for (host, version) in [(0, 1), (1, 2)] {
        let index = pool.home(host).join("index");
        add_wheel(&index.join("answer"), version);
        let wheel = format!("answer-{version}-py3-none-any.whl");
        fs::write(index.join("answer/index.html"), format!("<a href='{wheel}'>{wheel}</a>")).unwrap();
    }
    lab.write("requirements.txt", "answer\n");
    let setup = format!("setup='{}; export PIP_INDEX_URL=file://$HOME/index'", with_uv());
    lab.sweep(&format!(
        "{}<tasks environment='requirements.txt'><sweep><param name='h' values='h0 h1'/>
         <task host='{{h}}' executable='answer' stdout='{{h}}'/></sweep></tasks>",
        pool.compute(&[&setup, &setup])
    ));
    let done = run(&lab, &["s.xml"]);
    assert!(done.stderr.contains("has answer 1") && done.stderr.contains("has answer 2"), "{}", done.stderr);
    done.exits(0);
    assert_eq!(lab.read("h0") + &lab.read("h1"), "1\n2\n");
}

#[test]
fn a_project_gets_the_versions_in_its_poetry_lock() {
    let lab = project();
    let index = format!("[tool.uv]\nno-index = true\nfind-links = ['{}/wheels']\n", lab.folder.display());
    lab.write("pyproject.toml", &format!("[project]\nname = 'p'\nversion = '1'\ndependencies = ['answer']\n{index}"));
    let setup = with_uv();
    let flags = ["--hosts", "local", "--setup", &setup, "--environment", "pyproject.toml", "--stdout", "got"];
    for version in [1, 2] {
        lab.write("poetry.lock", &format!("[[package]]\nname = 'answer'\nversion = '{version}'\n"));
        run(&lab, &[&flags[..], &["--rerun-changed", "--", "answer"]].concat()).exits(0);
        assert_eq!(lab.read("got"), format!("{version}\n"));
    }
}

#[test]
fn a_fault_in_the_file_stops_the_sweep_before_any_host_is_used() {
    let lab = Lab::new();
    lab.write("requirements.txt", "six\n-r gone.txt\n");
    for (file, said) in [
        ("requirements.txt", "requirements.txt:2:1"),
        ("reqs.txt", "there is no file `reqs.txt` to build"),
        ("uv.lock", "give the pyproject.toml beside it"),
    ] {
        for verb in ["check", "run"] {
            let done = lab.run(&[verb, "--environment", file, "--", "true"]);
            assert!(done.stderr.contains(said), "{}", done.stderr);
            done.exits(2);
        }
    }
}

#[test]
fn each_task_has_its_own_environment_after_setup_with_plain_sh_and_in_a_batch_job() {
    let lab = project();
    let partition = Partition::new(&[]);
    for version in [1, 2] {
        lab.write(&format!("v{version}.txt"), &format!("--no-index\n-f wheels\nanswer=={version}\n"));
    }
    lab.sweep(&format!(
        "<compute cpus='1' setup='export FROM=setup'><host id='plain' agent='/bin/false'/><host id='hpc'><slurm {}/></host></compute>
         <tasks><sweep><param name='h' values='plain hpc'/>
           <sweep><param name='v' values='1 2'/>
             <task host='{{h}}' environment='v{{v}}.txt' shell='echo $(answer) $FROM' stdout='out/{{h}}{{v}}'/></sweep>
           <task host='{{h}}' shell='command -v answer || echo none' stdout='out/{{h}}'/>
         </sweep></tasks>",
        partition.attributes()
    ));
    assert_eq!(counts(&run(&lab, &["s.xml"]).exits(0)), [6, 0, 0, 0]);
    let outputs = contents(&lab.folder.join("out")).into_iter().map(|name| lab.read(&format!("out/{name}")));
    assert_eq!(String::from_iter(outputs), "none\n1 setup\n2 setup\n".repeat(2));
}

#[test]
fn a_build_that_a_task_has_written_to_is_not_used_again() {
    let lab = project();
    let sweep = |shell: &str| run(&lab, &["--environment", "requirements.txt", "--stdout", "out", "--shell", shell]);
    sweep(
        r#"f=$(echo "$VIRTUAL_ENV"/lib/*/site-packages/answer.py); ls -l "$f"; chmod u+w "$f"; echo VERSION=9 >>"$f""#,
    )
    .exits(0);
    assert!(lab.read("out").starts_with("-r--r--r-- 1 "), "it is read-only, and no link: {}", lab.read("out"));
    fs::remove_file(lab.folder.join("out")).unwrap();

    let next = sweep("answer");
    assert!(next.stderr.contains("has been written to"), "{}", next.stderr);
    next.exits(0);
    assert_eq!(lab.read("out"), "1\n");
}
