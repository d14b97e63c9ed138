//! Random histories of one project, played through the real service. Whenever `run` exits with 0, every output and
//! all that it printed have to be what a run from nothing gives.
//!
//! Half of the sweeps grow as they run, and those with odd seeds go through `--server`. `GLEANER_HISTORIES=0..2000` plays those seeds in place of the usual few, and counts the ones that fail.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use rand::prelude::*;
use rand_pcg::Pcg64Mcg;

use crate::support::{Lab, contents, wait_until};

const USUAL_SEEDS: Range<u64> = 0..8;
const STEPS: usize = 7;
/// Histories spend much of their time waiting, so several are played at once.
const PLAYERS: usize = 3;

/// All that the user has written. Each number is a version of one file or setting.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Sources {
    script: u32,
    /// A program that is found through `PATH`, and a file that an argument names by its whole path.
    tool: u32,
    config: u32,
    factor: u32,
    /// The number of files in an input folder.
    library: u32,
    word: u32,
    variable: u32,
    setup: u32,
    notes: u32,
    range: (u32, u32),
    keeps_sum_remote: bool,
    /// Whether the sweep has the parts of `GROWING` too.
    grows: bool,
}

/// Each task can be made to fail, or to wait, without any change to what it gives.
const SIM: &str = r#"#!/bin/sh
[ "$1" != 2 -o ! -e "$CONTROL/fail" ] || exit 1
if [ "$1" -ge 2 -a -e "$CONTROL/hold" ]; then
    echo >"$CONTROL/held"
    while [ -e "$CONTROL/hold" ]; do sleep 0.01; done
fi
echo "$@" "$(cat factor)" lib/*.txt "$(cat "$3")" "$(tool)""#;

/// A part of each kind. The parts of the sum decide what `each` and `plan` give, and its lines the choice and the rounds.
const GROWING: &str = r#"<sweep><param name='p' glob='parts/*'/>
      <task id='each-{p:name}' shell='./sim 3 {p:name} {p}' input='sim factor lib/' stdout='each/{p:name}'/></sweep>
    <task id='plan' shell='sh plan each/*' input='each/' stdout='more.xml' expands='more.xml'/>
    <task id='joined' after='plan' shell='cat more/*' input='more/' stdout='grown/joined'/>
    <task id='size' shell='echo lines=$(wc -l &lt;sum)' input='sum'/>
    <task id='long' after='size' if='size.lines > 4' shell='cat sum' input='sum' stdout='grown/long'/>
    <task id='tail' shell='tail -1 grown/long' input='grown/long' stdout='grown/tail'/>
    <repeat until='cut.left &lt; 3'><task id='cut' input='sum rest/{previous:opt}' output='rest/{round}'
      shell='from=rest/{previous}; [ {round} != 1 ] || from=sum; mkdir -p rest; sed 1,2d $from >rest/{round}; echo left=$(wc -l &lt;rest/{round})'/></repeat>
    <task id='rest' shell='echo {rounds}; cat rest/{rounds}' input='rest/{rounds}' stdout='grown/rest'/>"#;
const PLAN: &str = r#"echo '<tasks>'
for f; do echo "<task id='${f#*/}' shell='rev $f' input='$f' stdout='more/${f#*/}'/>"; done
echo '</tasks>'"#;

impl Sources {
    /// Writes those files that differ, as an editor would.
    fn save(&self, project: &Path, elsewhere: &Path) {
        let Self { script, tool, config, factor, library, word, setup, notes, range: (first, last), .. } = self;
        let config_path = elsewhere.join("config.yml");
        let files = if self.keeps_sum_remote { "<files><file id='sum' download='no'/></files>" } else { "" };
        let setup = if *setup == 0 { String::new() } else { format!("setup='export MODE={setup}'") };
        let growing = if self.grows { GROWING } else { "" };
        let xml = format!(
            "<apst><compute {setup}><host id='here' cpus='2'/></compute>{files}<tasks>
            <sweep><param name='x' range='{first}..{last}'/>
              <task id='s{{x}}' shell='./sim {{x}} w{word} {} &amp;&amp; tool' input='sim factor lib/' stdout='out/{{x}}.txt'/></sweep>
            <task id='gather' shell='cat out/*' input='out/*.txt' stdout='sum'/>
            <task id='split' shell='mkdir -p parts; split -l 2 sum parts/w{word}-' input='sum' output='parts/*'/>
            <task id='tree' shell='for p in parts/*; do mkdir -p tree/$p; cp $p tree/$p/$(cat factor); done' input='parts/ factor' output='tree'/>
            <task id='say' shell='echo $RATE $MODE; cat sum' input='sum'/>
            <sweep><table file='rows.csv'/><task id='r{{row}}' shell='echo {{row}} $(cat factor)' input='factor'/></sweep>
            {growing}</tasks></apst>",
            config_path.display()
        );
        save(&project.join("s.xml"), &xml);
        save(&project.join("sim"), &format!("{SIM} script{script}\n"));
        save(&project.join("plan"), PLAN);
        save(&project.join("factor"), &factor.to_string());
        save(&project.join("rows.csv"), &format!("row,notes\na,seen {notes} times\nb,new\n"));
        for number in 0..3 {
            let path = project.join(format!("lib/{number}.txt"));
            if number <= *library { save(&path, "text") } else { drop(fs::remove_file(path)) }
        }
        save(&elsewhere.join("tool"), &format!("#!/bin/sh\necho tool{tool}\n"));
        save(&config_path, &format!("config{config}"));
    }

    fn edit(&mut self, random: &mut Pcg64Mcg) {
        // There are few versions of each, so edits are often undone.
        let Self { script, tool, config, factor, library, word, variable, setup, notes, .. } = self;
        let versions = [script, tool, config, factor, library, word, variable, setup, notes];
        match random.random_range(0..13) {
            which @ 0..9 => *versions[which] = (*versions[which] + random.random_range(1..3)) % 3,
            9 => self.keeps_sum_remote ^= true,
            _ => self.range = (random.random_range(1..3), random.random_range(2..5)),
        }
    }
}

fn save(path: &Path, text: &str) {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return;
    }
    // A shell reads its script as it runs, so it is replaced and not written over.
    let new = path.with_file_name(".new");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&new, text).unwrap();
    fs::set_permissions(&new, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    fs::rename(new, path).unwrap();
}

/// What a run gave: its lines in order, and the text of each output.
#[derive(Debug, PartialEq)]
struct Outcome {
    printed: Vec<String>,
    files: BTreeMap<String, String>,
}

impl Outcome {
    /// Files in `out` that no task has any more are not outputs.
    fn of(sources: &Sources, project: &Path, printed: &str) -> Self {
        let (first, last) = sources.range;
        let mut names = Vec::from_iter((first..=last).map(|x| format!("out/{x}.txt")));
        // A copy that was downloaded earlier may stay, but only while it is right.
        let sum = String::from_iter(names.iter().filter_map(|name| fs::read_to_string(project.join(name)).ok()));
        if !sources.keeps_sum_remote || fs::read_to_string(project.join("sum")).is_ok_and(|here| here != sum) {
            names.push("sum".into());
        }
        // A skipped task's output is compared too: it has to be gone.
        names.extend(["joined", "rest", "long", "tail"].map(|name| format!("grown/{name}")));
        for folder in ["parts", "tree"] {
            names.extend(contents(&project.join(folder)).iter().map(|name| format!("{folder}/{name}")));
        }
        let read = |name: String| {
            (name.clone(), fs::read_to_string(project.join(name)).unwrap_or_else(|error| error.to_string()))
        };
        let mut printed = Vec::from_iter(printed.lines().map(String::from));
        printed.sort();
        Self { printed, files: names.into_iter().map(read).collect() }
    }
}

/// A state folder with a service that runs until this is dropped.
struct Served {
    lab: Lab,
    service: Child,
}

impl Served {
    fn new() -> Self {
        let lab = Lab::new();
        Self { service: Self::serve(&lab), lab }
    }

    fn serve(lab: &Lab) -> Child {
        let service = lab.command(&["serve"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until("the service runs", || lab.service() == Some(service.id()));
        service
    }

    fn kill_and_restart(&mut self) {
        self.service.kill().unwrap();
        self.service.wait().unwrap();
        self.service = Self::serve(&self.lab);
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        for command in ["cancel", "shutdown"] {
            self.lab.command(&[command]).output().ok();
        }
        self.service.wait().ok();
    }
}

struct History<'a> {
    random: Pcg64Mcg,
    own: Served,
    /// Runs from nothing happen there, each in a new folder.
    reference: &'a Served,
    is_remote: bool,
    known: BTreeMap<Sources, Outcome>,
    project: PathBuf,
    sources: Sources,
    story: Vec<String>,
    comparisons: usize,
}

impl History<'_> {
    fn elsewhere(&self) -> PathBuf {
        self.own.lab.state().with_file_name("elsewhere")
    }

    fn command(&self, lab: &Lab, project: &Path, arguments: &[&str]) -> Command {
        let mut command = lab.command(arguments);
        let path = format!("{}:/usr/bin:/bin", self.elsewhere().display());
        command.current_dir(project).env("PATH", path).env("CONTROL", &lab.folder);
        command.env("RATE", self.sources.variable.to_string());
        command
    }

    fn control(&self, name: &str, is_on: bool) {
        let path = self.own.lab.folder.join(name);
        if is_on { fs::write(path, "").unwrap() } else { drop(fs::remove_file(path)) }
    }

    fn start(&mut self, arguments: &[&str]) -> Child {
        self.story.push(format!("gleaner {}", arguments.join(" ")));
        let mut command = self.command(&self.own.lab, &self.project, arguments);
        if self.is_remote {
            command.env("GLEANER_SERVER", "lab").env("GLEANER_SERVER_PROGRAM", self.elsewhere().join("relay"));
            command
                .env("GLEANER_HOME", self.elsewhere().join("laptop"))
                .env("XDG_CACHE_HOME", self.elsewhere().join("cache"));
        }
        command.spawn().unwrap()
    }

    /// The tasks need the test's variables, which no sshd would pass on. So a shell stands in for the login.
    fn set_up_server(&self) {
        let state = self.own.lab.state();
        save(&self.elsewhere().join("ssh"), &format!("#!/bin/sh\nGLEANER_HOME='{}' exec sh", state.display()));
        save(&self.elsewhere().join("relay"), &format!("#!/bin/sh\nexec '{}' \"$@\"", env!("CARGO_BIN_EXE_gleaner")));
    }

    /// Gives its exit status, and what it printed on each stream.
    fn finish(&mut self, child: Child) -> (i32, String, String) {
        let done = child.wait_with_output().unwrap();
        let [stdout, stderr] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let is_news = |line: &&str| !["Forecast:", "Basis:", "Spread:"].iter().any(|start| line.starts_with(start));
        self.story.push(format!(
            "  {}: {}",
            done.status,
            Vec::from_iter(stderr.lines().filter(is_news)).join("\n    ")
        ));
        (done.status.code().unwrap(), stdout, stderr)
    }

    fn gleaner(&mut self, arguments: &[&str]) -> (i32, String, String) {
        let child = self.start(arguments);
        self.finish(child)
    }

    /// `printed` is `None` after a command that does not pass on what tasks print.
    fn compare(&mut self, printed: Option<&str>) -> Result<(), String> {
        if !self.known.contains_key(&self.sources) {
            let fresh = tempfile::tempdir_in(&self.reference.lab.folder).unwrap();
            self.sources.save(fresh.path(), &self.elsewhere());
            let done = self.command(&self.reference.lab, fresh.path(), &["run", "s.xml", "--rerun"]).output().unwrap();
            if !done.status.success() {
                return Err(format!("a run from nothing fails: {}", String::from_utf8_lossy(&done.stderr)));
            }
            let outcome = Outcome::of(&self.sources, fresh.path(), &String::from_utf8_lossy(&done.stdout));
            self.known.insert(self.sources.clone(), outcome);
        }
        self.comparisons += 1;
        let (found, expected) =
            (Outcome::of(&self.sources, &self.project, printed.unwrap_or_default()), &self.known[&self.sources]);
        let names = std::collections::BTreeSet::from_iter(found.files.keys().chain(expected.files.keys()));
        if let Some(name) = names.into_iter().find(|&name| found.files.get(name) != expected.files.get(name)) {
            return Err(format!(
                "{name} is {:?}, and from nothing {:?}",
                found.files.get(name),
                expected.files.get(name)
            ));
        }
        if printed.is_some() && found.printed != expected.printed {
            return Err(format!("it printed {:?}, and from nothing {:?}", found.printed, expected.printed));
        }
        Ok(())
    }

    fn run_flags(&mut self) -> &'static [&'static str] {
        let flags: [&[&str]; 7] = [
            &[],
            &[],
            &["--rerun-changed"],
            &["--rerun-changed"],
            &["--rerun-changed", "--force"],
            &["--force"],
            &["--rerun"],
        ];
        flags.choose(&mut self.random).unwrap()
    }

    fn run(&mut self, flags: &[&str]) -> Result<i32, String> {
        let child = self.start(&[&["run", "s.xml"], flags].concat());
        self.judge(child)
    }

    fn judge(&mut self, run: Child) -> Result<i32, String> {
        let (status, printed, _) = self.finish(run);
        if status == 0 {
            self.compare(Some(&printed))?;
        }
        Ok(status)
    }

    /// One thing that a user does to files.
    fn meddle(&mut self) {
        let outputs = ["out", "parts", "tree", "each", "more", "rest"].into_iter().flat_map(|folder| {
            contents(&self.project.join(folder))
                .into_iter()
                .map(move |name| format!("{folder}/{name}"))
                .chain([folder.into()])
        });
        let outputs = Vec::from_iter(outputs.chain(["sum".into()]));
        let name = outputs.choose(&mut self.random).unwrap();
        let path = self.project.join(name);
        let deed = match self.random.random_range(0..10) {
            0 | 1 => {
                fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).ok();
                format!("remove {name}")
            }
            2 if path.is_file() && (name != "sum" || !self.sources.keeps_sum_remote) => {
                // Its size and time stay, as with `cp -p` from an older result.
                let (Ok(old), Ok(text)) = (fs::metadata(&path), fs::read_to_string(&path)) else { return };
                let text = if self.random.random() {
                    text.replace(char::is_numeric, "9")
                } else {
                    text[..text.len() / 2].into()
                };
                fs::write(&path, text).ok();
                fs::File::open(&path).and_then(|file| file.set_modified(old.modified()?)).ok();
                format!("replace {name}")
            }
            _ => {
                self.sources.edit(&mut self.random);
                self.sources.save(&self.project, &self.elsewhere());
                format!("edit to {:?}", self.sources)
            }
        };
        self.story.push(deed);
    }

    fn move_project(&mut self) {
        let new = self.project.with_file_name(format!("project{}", self.story.len()));
        fs::rename(&self.project, &new).unwrap();
        self.story.push(format!("move to {}", new.display()));
        self.project = new;
    }

    /// Begins a run, and does something while one of its tasks is held.
    fn interrupt(&mut self) -> Result<(), String> {
        self.control("held", false);
        self.control("hold", true);
        let flags = self.run_flags();
        let mut run = self.start(&[&["run", "s.xml"], flags].concat());
        let held = self.own.lab.folder.join("held");
        wait_until("a task is held, or the run is over", || held.exists() || run.try_wait().unwrap().is_some());
        let (description, mut second) = (self.sources.clone(), None);
        if run.try_wait().unwrap().is_none() {
            match self.random.random_range(0..6) {
                0 => drop(self.gleaner(&["cancel"])),
                1 => {
                    // Otherwise it would start a service of its own.
                    run.kill().unwrap();
                    run.wait().unwrap();
                    self.story.push("kill the run and the service".into());
                    self.own.kill_and_restart();
                    self.meddle();
                    run = self.start(&["wait"]);
                    second = Some(self.run_flags());
                }
                2 => self.move_project(),
                3 => self.meddle(),
                _ => {
                    self.meddle();
                    let flags = self.run_flags();
                    self.gleaner(&[&["submit", "s.xml"], flags].concat());
                    second = Some(&[]);
                }
            }
        }
        self.control("hold", false);
        // A run is of the XML, the table and the environment that it was given.
        let Sources { script, tool, config, factor, library, .. } = self.sources;
        if second.is_none() && self.sources == (Sources { script, tool, config, factor, library, ..description }) {
            return self.judge(run).map(drop);
        }
        self.finish(run);
        self.gleaner(&["wait"]);
        self.run(second.unwrap_or_default()).map(drop)
    }

    fn fail_and_retry(&mut self) -> Result<(), String> {
        self.control("fail", true);
        let flags = self.run_flags();
        let status = self.run(flags)?;
        self.control("fail", false);
        if status != 1 {
            return Ok(());
        }
        let variable = self.sources.variable;
        if self.random.random() {
            self.meddle();
        }
        let flags = self.run_flags();
        let flags = Vec::from_iter(flags.iter().copied().filter(|&flag| flag != "--rerun"));
        // A retry has the environment that the sweep was submitted with.
        if self.gleaner(&[&["retry"], &flags[..]].concat()).0 == 0
            && self.gleaner(&["wait"]).0 == 0
            && variable == self.sources.variable
        {
            self.compare(None)?;
        }
        Ok(())
    }

    fn play(&mut self) -> Result<(), String> {
        self.sources.save(&self.project, &self.elsewhere());
        self.set_up_server();
        for step in 0..STEPS {
            for _ in 0..self.random.random_range(0..=2).min(step) {
                self.meddle();
            }
            match self.random.random_range(0..12) {
                0..3 => self.interrupt()?,
                3 | 4 => self.fail_and_retry()?,
                5 => self.move_project(),
                6 => drop(self.gleaner(&["clean"])),
                _ => {
                    let flags = self.run_flags();
                    self.run(flags)?;
                }
            }
        }
        // Refusing is always safe, so the way out has to work, and then nothing may be left to do.
        if self.run(&["--rerun-changed", "--force"])? != 0 {
            return Err("the run that may do anything does not succeed".into());
        }
        let (status, printed, said) = self.gleaner(&["run", "s.xml"]);
        if status != 0 || !said.contains("Everything was done already") {
            return Err("something ran again for no reason".into());
        }
        self.compare(Some(&printed))
    }
}

/// Gives how many exits were compared, or the story of the fault.
fn play(seed: u64, reference: &Served) -> Result<usize, String> {
    let own = Served::new();
    let mut history = History {
        random: Pcg64Mcg::seed_from_u64(seed),
        project: own.lab.folder.join("project"),
        own,
        reference,
        is_remote: seed % 2 == 1,
        known: BTreeMap::new(),
        sources: Sources {
            script: 0,
            tool: 0,
            config: 0,
            factor: 0,
            library: 1,
            word: 0,
            variable: 0,
            setup: 0,
            notes: 0,
            range: (1, 3),
            keeps_sum_remote: seed.is_multiple_of(3),
            grows: seed % 4 < 2,
        },
        story: Vec::new(),
        comparisons: 0,
    };
    let played = history.play();
    history.control("hold", false);
    played.map(|()| history.comparisons).map_err(|fault| format!("seed {seed}:\n{}\n{fault}", history.story.join("\n")))
}

#[test]
fn every_exit_with_0_is_what_a_run_from_nothing_gives() {
    let asked = std::env::var("GLEANER_HISTORIES").ok().map(|range| {
        let (first, end) = range.split_once("..").expect("a range such as 0..2000");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let seeds = Mutex::new(asked.unwrap_or(USUAL_SEEDS));
    let outcomes = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..PLAYERS {
            scope.spawn(|| {
                let reference = Served::new();
                while let Some(seed) = { seeds.lock().unwrap().next() } {
                    let outcome = play(seed, &reference).inspect_err(|story| eprintln!("{story}\n"));
                    outcomes.lock().unwrap().push(outcome.ok());
                }
            });
        }
    });
    let outcomes = outcomes.into_inner().unwrap();
    let (comparisons, faults) =
        (outcomes.iter().flatten().sum::<usize>(), outcomes.iter().filter(|it| it.is_none()).count());
    eprintln!("{} histories, {comparisons} exits compared, {faults} with a fault", outcomes.len());
    assert_eq!(faults, 0);
}
