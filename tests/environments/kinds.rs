//! A `pyproject.toml`, a conda environment and an image.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{BARE, pack, project, run, tool_folder};
use crate::support::{Lab, Pool, cannot_run, program};
use crate::{AWKWARD, counts};

#[test]
fn an_edit_to_a_projects_own_package_reaches_its_tasks_and_other_edits_change_nothing() {
    let lab = project();
    lab.write(
        "pyproject.toml",
        "[project]\nname = 'own'\nversion = '1'\nreadme = 'README.md'\ndependencies = ['answer<2']\n\
         [build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'\n\
         [tool.uv]\nno-index = true\nfind-links = ['wheels']\n",
    );
    lab.write("README.md", "First.");
    lab.write("src/own/__init__.py", "FACTOR = 10\n");
    lab.write("src/own/__main__.py", "import answer, own\nprint(own.FACTOR * answer.VERSION)\n");
    let sweep = || {
        let flags = ["--environment", "pyproject.toml", "--rerun-changed", "--stdout", "src/own/out.txt"];
        counts(&run(&lab, &[&flags[..], &["--", "uv", "run", "python", "-m", "own"]].concat()).exits(0))
    };
    assert_eq!((sweep(), lab.read("src/own/out.txt")), ([1, 0, 0, 0], "10\n".into()));
    lab.write("README.md", "Second.");
    lab.write("plot.py", "");
    lab.write("data/new.csv", "");
    assert_eq!(sweep(), [0, 1, 0, 0]);
    lab.write("src/own/__init__.py", "FACTOR = 20\n");
    assert_eq!((sweep(), lab.read("src/own/out.txt")), ([1, 0, 0, 0], "20\n".into()));
}

#[test]
fn a_conda_environment_is_built_with_the_submitters_micromamba_and_activated() {
    if Command::new("micromamba").arg("--version").output().is_err() {
        return cannot_run("micromamba");
    }
    let lab = Lab::new();
    let pool = Pool::apart_from(&lab, 1);
    let record =
        r#""name": "greet", "version": "1", "build": "0", "build_number": 0, "depends": [], "noarch": "generic""#;
    let files = [
        ("info/index.json", &*format!("{{{record}}}")),
        ("info/files", "bin/greet\netc/conda/activate.d/greet.sh\n"),
        ("bin/greet", "#!/bin/sh\necho \"$GREETING $WHO $OWN\"\n"),
        ("etc/conda/activate.d/greet.sh", "[[ -d $CONDA_PREFIX/bin ]] && export GREETING=hello OWN=package\n"),
    ];
    pack("tarfile", &lab.folder.join("channel/noarch/greet-1-0.tar.bz2"), &files);
    lab.write("channel/noarch/repodata.json", &format!(r#"{{"packages": {{"greet-1-0.tar.bz2": {{{record}}}}}}}"#));
    let described = "name: unused\nchannels: [./channel, nodefaults]\nvariables: {WHO: two words}\ndependencies:";
    lab.write("environment.yml", &format!("{described} [greet]\n"));
    lab.sweep(&format!(
        "{}<tasks><env name='OWN' value='task'/><task environment='environment.yml' executable='greet' stdout='out'/></tasks>",
        pool.compute(&[&format!("setup='{BARE}'")])
    ));
    run(&lab, &["s.xml"]).exits(0);
    assert_eq!(lab.read("out"), "hello two words task\n");

    lab.write("environment.yml", &format!("{described} [greet=2]\n"));
    let failed = run(&lab, &["--rerun-changed", "s.xml"]);
    assert!(failed.code != 0 && failed.stderr.contains("greet =2"), "{}", failed.stderr);
}

/// Makes an image of busybox whose file `/edition` holds that text. False if Apptainer cannot run here.
fn make_image(image: &Path, edition: &str) -> bool {
    let tree = Lab::new();
    let busybox = program("busybox");
    let libraries = String::from_utf8(Command::new("ldd").arg(&busybox).output().unwrap().stdout).unwrap();
    tree.write("edition", edition);
    tree.write(".singularity.d/env/90-environment.sh", "export OWN=image OF_IMAGE=set\n");
    let libraries = libraries.split_whitespace().filter_map(|word| Some((Path::new(word), word.strip_prefix('/')?)));
    for (file, place) in libraries.chain([(&*busybox, "bin/busybox")]) {
        fs::create_dir_all(tree.folder.join(place).parent().unwrap()).unwrap();
        fs::copy(file, tree.folder.join(place)).unwrap();
    }
    for name in ["sh", "cat", "true"] {
        std::os::unix::fs::symlink("busybox", tree.folder.join("bin").join(name)).unwrap();
    }
    let apptainer = |arguments: &[&str], paths: &[&Path], command: &[&str]| {
        let mut apptainer = Command::new(tool_folder("apptainer").join("apptainer"));
        apptainer
            .env("PATH", format!("{}:/usr/bin:/bin", tool_folder("apptainer").display()))
            .env("HOME", tree.state());
        apptainer.args(arguments).args(paths).args(command).output().is_ok_and(|done| done.status.success())
    };
    apptainer(&["exec", "--no-privs"], &[&tree.folder], &["true"])
        && apptainer(&["build", "--force"], &[image, &tree.folder], &[])
}

#[test]
fn a_task_runs_in_an_image_with_its_files_variables_and_arguments() {
    let lab = Lab::new();
    if !make_image(&lab.folder.join("tools.sif"), "first\n") {
        return cannot_run("apptainer, and user namespaces for it");
    }
    let pool = Pool::apart_from(&lab, 1);
    lab.write("in.txt", "input\n");
    lab.write("values", &AWKWARD[3..5].join("\n"));
    lab.write("show", "#!/bin/sh\n{ cat /edition in.txt; echo \"$OF_IMAGE\" \"$OWN\" \"$1\"; } >\"out/$2\"\n");
    lab.sweep(&format!(
        "{}<tasks><sweep><param name='v' lines='values'/><env name='OWN' value='{{v}}'/>
         <task environment='tools.sif' executable='./show' arguments='{{v}} {{v}}.txt' input='in.txt' output='out/{{v}}.txt'/>
         </sweep></tasks>",
        pool.compute(&[&format!("setup='PATH=$PATH:{}'", tool_folder("apptainer").display())])
    ));
    let outputs_begin_with = |edition: &str| {
        for value in &AWKWARD[3..5] {
            assert_eq!(lab.read(&format!("out/{value}.txt")), format!("{edition}\ninput\nset {value} {value}\n"));
        }
    };
    run(&lab, &["s.xml"]).exits(0);
    outputs_begin_with("first");
    assert!(make_image(&lab.folder.join("tools.sif"), "second\n"));
    assert_eq!(counts(&run(&lab, &["--rerun-changed", "s.xml"]).exits(0)), [2, 0, 0, 0]);
    outputs_begin_with("second");
}
