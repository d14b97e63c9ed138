use std::fs;

use proptest::prelude::*;
use tempfile::TempDir;

use super::*;

/// A folder with those files, in whose texts `ROOT` stands for its path.
fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace("ROOT/", &format!("{}/", folder.path().display()))).unwrap();
    }
    folder
}

/// The recipe of the first file.
fn read(files: &[(&str, &str)]) -> Result<Recipe, Problem> {
    Recipe::read(folder_with(files).path(), files[0].0)
}

fn names(files: &[(&str, &str)]) -> String {
    Vec::from_iter(read(files).unwrap().files.into_keys()).join(" ")
}

fn sent(files: &[(&str, &str)]) -> String {
    match read(files).unwrap().files.remove(files[0].0) {
        Some(RecipeFile::Text(text)) => text,
        other => panic!("{other:?}"),
    }
}

const BUILT: &str = "[project]\nname = 'My-Lib'\nreadme = 'README.md'\n[build-system]\nrequires = ['hatchling']\n";

#[test]
fn requirements_pull_in_files_wheels_and_packages_however_they_are_spelled() {
    let main = "numpy>=2 # -r no.txt\n-rsub/a.txt\n--constraint=c.txt\n-f wheels\nx @ git+https://h/x@v1\n\
                one.whl ; python_version > '3'\n-e lib[gpu]\n--index-url https://h/simple\n";
    let files = [
        ("r.txt", main),
        ("sub/a.txt", "-r ../r.txt\n-r b.txt"),
        ("sub/b.txt", ""),
        ("c.txt", ""),
        ("wheels/w-1.whl", ""),
        ("wheels/notes.md", ""),
        ("one.whl", ""),
        ("lib/setup.py", ""),
        ("lib/solo.py", ""),
        ("train.py", ""),
    ];
    assert_eq!(names(&files), "c.txt lib/setup.py lib/solo.py one.whl r.txt sub/a.txt sub/b.txt wheels/w-1.whl");
    assert_eq!(sent(&files), main);
}

#[test]
fn absolute_paths_become_paths_to_the_copies() {
    let main = "-r ROOT/a.txt\n-e ROOT/lib\nw[x] @ file://ROOT/w.whl ; os_name == 'posix'\n-f /on/hosts\n";
    let files = [("env/r.txt", main), ("a.txt", ""), ("lib/setup.py", ""), ("w.whl", "")];
    assert_eq!(sent(&files), "-r ../a.txt\n-e ./lib\n./w.whl[x]; os_name == 'posix'\n-f /on/hosts\n");
    assert_eq!(sent(&[("lib/r.txt", "-e ."), ("lib/setup.py", "")]), "-e ./lib\n");
}

#[test]
fn a_file_from_windows_is_the_same_recipe() {
    let folder = folder_with(&[("a.txt", "")]);
    let bytes = "\u{feff}six==1.17\r\n-r a.txt".encode_utf16().flat_map(u16::to_le_bytes);
    fs::write(folder.path().join("r.txt"), Vec::from_iter(bytes)).unwrap();
    let clean = read(&[("r.txt", "six==1.17\n-r a.txt\n"), ("a.txt", "")]).unwrap();
    assert_eq!(Recipe::read(folder.path(), "./r.txt").unwrap().files, clean.files);
}

#[test]
fn a_package_is_taken_without_the_data_results_and_scripts_beside_it() {
    let files = [
        ("pyproject.toml", BUILT),
        ("uv.lock", ""),
        ("README.md", "Words."),
        (".gitignore", "*.so\n"),
        ("my_lib/__init__.py", ""),
        ("my_lib/table.csv", ""),
        ("my_lib/fast.so", ""),
        ("my_lib/.env", ""),
        ("my_lib/__pycache__/a.pyc", ""),
        ("tests/__init__.py", ""),
        ("data/big.csv", ""),
        ("train.py", ""),
        (".venv/pyvenv.cfg", ""),
    ];
    assert_eq!(names(&files), "README.md my_lib/__init__.py my_lib/table.csv pyproject.toml uv.lock");
    assert_eq!(read(&files).unwrap().files["README.md"], RecipeFile::Withheld);
}

#[test]
fn what_the_settings_name_is_part_of_the_package() {
    let settings = "[tool.setuptools]\npy-modules = ['a']\npackage-dir = {'' = 'code'}\n\
                    dynamic = {version = {file = 'VERSION'}}\npackages.find.exclude = ['old']\n";
    let project = format!("{BUILT}{settings}");
    let files = [("pyproject.toml", &*project), ("a.py", ""), ("b.py", ""), ("code/p/m.py", ""), ("VERSION", "")];
    assert_eq!(names(&[&files[..], &[("old/x.py", "")]].concat()), "VERSION a.py code/p/m.py pyproject.toml");
}

#[test]
fn a_project_with_no_build_system_is_installed_only_if_it_is_laid_out_as_a_package() {
    let project = "[project]\nname = 'lib'\n";
    let scripts = [("pyproject.toml", project), ("train.py", ""), ("util/__init__.py", "")];
    assert_eq!(names(&scripts), "pyproject.toml");
    let package = [("pyproject.toml", project), ("src/lib/__init__.py", "")];
    assert_eq!(names(&package), "pyproject.toml src/lib/__init__.py");
    assert!(sent(&package).contains("[build-system]"));
}

#[test]
fn a_member_of_a_workspace_brings_the_others_and_the_lock_file() {
    let files = [
        ("p/app/pyproject.toml", "[project]\nname = 'app'\n[tool.uv.sources]\nx = {path = '../../x.whl'}"),
        ("p/lib/pyproject.toml", BUILT),
        ("p/lib/src/my_lib/a.py", ""),
        ("pyproject.toml", "[tool.uv.workspace]\nmembers = ['p/*']"),
        ("uv.lock", ""),
        ("x.whl", ""),
    ];
    let expected = "p/app/pyproject.toml p/lib/pyproject.toml p/lib/src/my_lib/a.py pyproject.toml uv.lock x.whl";
    assert_eq!(names(&files), expected);
}

#[test]
fn a_conda_environment_pulls_in_what_its_pip_section_names() {
    let main = "channels: [conda-forge, ./own]\ndependencies:\n- pip\n- pip:\n  - -r r.txt\n  - -e ROOT/lib\n";
    let files = [("env/e.yml", main), ("env/r.txt", ""), ("env/own/noarch/repodata.json", ""), ("lib/setup.py", "")];
    assert_eq!(names(&files), "env/e.yml env/own/noarch/repodata.json env/r.txt lib/setup.py");
    assert!(sent(&files).ends_with("  - -e ./../lib\n"));
}

#[test]
fn a_fault_is_told_with_its_file_and_line() {
    for (files, expected) in [
        (&[("r.txt", "six\n-r gone.txt")][..], "r.txt:2:1 `gone.txt` is not a file here"),
        (&[("r.txt", "-r a.txt"), ("a.txt", "\n\n-e .")], "a.txt:3:1 the package `.` has no pyproject.toml"),
        (&[("r.txt", "x @ file:///gone/work")], "r.txt:1:1 the package `/gone/work` does not exist here"),
        (&[("pyproject.toml", "[project]\nname = x")], "pyproject.toml:2:1 this is not TOML"),
        (&[("pyproject.toml", "[project]\n[tool.uv.sources]\nx.path = '/x'")], "pyproject.toml:3:1 hosts cannot"),
        (&[("e.yml", "dependencies:\n  - a\n b: [")], "e.yml:3:1 this is not YAML"),
        (&[("e.yml", "lr: 0.1")], "e.yml there is no list of `dependencies`"),
    ] {
        let Problem { position, message, .. } = read(files).unwrap_err();
        let said = format!("{} {message}", position.unwrap());
        assert!(said.starts_with(expected), "{said}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_text_gives_a_recipe_with_its_own_file_or_a_problem_with_a_place(
        name in "r\\.txt|e\\.yml|pyproject\\.toml",
        text in r#"(-r|-e|-c|x\.whl|file:|dependencies:|pip:|\[project\]|[-@;#=\[\]é"' \n]){0,12}"#,
    ) {
        match read(&[(&name, &text)]) {
            Ok(recipe) => prop_assert!(recipe.files.contains_key(&name)),
            Err(problem) => prop_assert!(problem.position.is_some()),
        }
    }
}

#[test]
fn the_versions_in_another_tools_lock_become_constraints() {
    let lock = r#"package = [
        { name = "a", version = "1.0", markers = "os_name == 'nt'" },
        { name = "b", version = "1", markers = { main = "python_version < '3.10'" } },
        { name = "b", version = "2", marker = "python_version >= '3.10'" },
        { name = "c", version = "3" }, { name = "c", version = "3", extras = ["gpu"] },
        { name = "d", version = "1", source = { type = "git" } },
        { name = "e", version = "1", source = { type = "directory" } },
        { name = "f", version = "1" }, { name = "f", version = "2" },
    ]"#;
    let expected = ["a==1.0", "b==1 ; python_version < '3.10'", "b==2 ; python_version >= '3.10'", "c==3"];
    for settings in ["", "[tool.uv]\nno-index = true\n", "[tool.uv.pip]\nno-index = true"] {
        let project = format!("[project]\nname = 'p'\n{settings}");
        let files = [("pyproject.toml", &*project), ("poetry.lock", lock)];
        let table: toml::Table = sent(&files).parse().unwrap();
        assert_eq!(table["tool"]["uv"]["constraint-dependencies"], expected.to_vec().into());
        assert_eq!(names(&files), "poetry.lock pyproject.toml");
        assert!(read(&files).unwrap().warnings[0].message.contains("of d, f"));
    }
    let own = "[project]\nname = 'p'\n[tool.uv]\nconstraint-dependencies = []\n";
    assert!(read(&[("pyproject.toml", own), ("pdm.lock", lock)]).unwrap_err().message.contains("clash"));
    assert_eq!(sent(&[("pyproject.toml", own), ("pdm.lock", lock), ("uv.lock", "")]), own);
}
