//! Sweeps that grow, with findings given by hand.

use std::fs;

use gleaner_model::{Environment, TaskId};
use tempfile::TempDir;

use crate::{Evidence, Finding, Problems, SourcePart, Sweep, SweepSource, TaskValues};

struct Growing {
    folder: TempDir,
    source: SweepSource,
}

impl Growing {
    fn new(tasks: &str, files: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let part = SourcePart { folder: folder.path().into(), files: vec!["s.xml".into()], ..SourcePart::default() };
        let growing = Self { folder, source: SweepSource::of(part) };
        growing.write("s.xml", &format!("<apst><tasks executable='e'>{tasks}</tasks></apst>"));
        files.iter().for_each(|name| growing.write(name, ""));
        growing
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Loads the source as it would be after a restart.
    fn load(&mut self) -> Result<Sweep, Problems> {
        let environment = Environment::from([("SECRET".into(), "1".into())]);
        self.source.load(&environment)?;
        self.source = serde_json::from_str(&serde_json::to_string(&self.source).unwrap()).unwrap();
        self.source.load(&environment)
    }

    /// Makes the findings that are due once every task that can run has printed `values`.
    fn step(&mut self, values: &[(&str, &str)]) -> &mut Self {
        let sweep = self.load().unwrap();
        let values = TaskValues::from_iter(values.iter().map(|&(name, value)| (name.into(), value.into())));
        let evidence = Evidence {
            values_of: &|_| Some(values.clone()),
            keep_current: &|_, matches| Ok(matches),
            has_current_file: &|_| false,
        };
        let due = sweep.due_parts(|_| true);
        assert!(!due.is_empty());
        for part in due {
            self.source.record(part.key(), sweep.find(part, &evidence).unwrap().0);
        }
        self
    }

    /// Each task with those that it waits for, and a `?` if it is deferred, or a `!` if it is skipped.
    fn tasks(&mut self) -> String {
        let sweep = self.load().unwrap();
        assert_eq!(sweep.notes.obstacles.iter().next(), None);
        let shown = |id: TaskId| {
            let mut earlier = Vec::from_iter(sweep.workload.sorted(sweep.workload.before(id).iter().copied()));
            earlier.dedup();
            let earlier = String::from_iter(earlier.into_iter().map(|task| format!("<{}", sweep.name(task))));
            let mark = if sweep.deferred_by(id).is_some() { "?" } else { sweep.skip_reason(id).map_or("", |_| "!") };
            format!("{}{mark}{earlier}", sweep.name(id))
        };
        Vec::from_iter(sweep.workload.tasks().map(shown)).join(" ")
    }

    fn refusal(&mut self) -> String {
        let problems = self.load().map_or_else(|problems| problems.errors, |sweep| sweep.notes.obstacles);
        Vec::from_iter(problems.iter().map(|problem| problem.in_one_line())).join("\n")
    }
}

const SPLIT: &str = "<task id='split' output='parts'/>";
const MERGE: &str = "<task id='merge' input='out/*.txt'/>";

#[test]
fn a_source_that_a_task_writes_gives_its_tasks_once_that_is_done_whatever_was_there_before() {
    for (source, file, text) in [
        ("<param name='f' glob='parts/*'/>", "parts/a", ""),
        ("<match pattern='parts/{f}'/>", "parts/a", ""),
        ("<param name='f' lines='parts/list'/>", "parts/list", "a\n"),
        ("<table file='parts/t.csv'/>", "parts/t.csv", "F,note\na,b\n"),
    ] {
        for stale in [&[][..], &[file, "out/old.txt"]] {
            let tasks =
                format!("{MERGE}{SPLIT}<sweep>{source}<task id='p-{{f:name}}' output='out/{{f:name}}.txt'/></sweep>");
            let mut growing = Growing::new(&tasks, stale);
            assert_eq!(growing.tasks(), "merge? split", "{source}");
            growing.write(file, text);
            assert_eq!(growing.step(&[]).tasks(), "merge<p-a split p-a<split", "{source}");
        }
    }
}

#[test]
fn a_source_without_values_gives_no_tasks_and_their_readers_are_skipped() {
    for stale in [&[][..], &["out/old.txt"]] {
        let tasks = format!(
            "{SPLIT}<sweep id='all'><param name='f' glob='parts/*'/><task output='out/{{f:name}}.txt'/></sweep>"
        );
        let mut growing = Growing::new(&format!("{tasks}{MERGE}<task id='last' after='all'/>"), stale);
        assert_eq!(growing.tasks(), "split merge? last?");
        assert_eq!(growing.step(&[]).step(&[]).tasks(), "split merge! last");
    }
}

#[test]
fn a_source_may_come_from_tasks_that_are_not_known_and_a_word_that_names_its_file_sends_that() {
    let tasks = "<sweep><param name='f' glob='parts/*'/><task arguments='{f}' output='mid/{f:name}'/></sweep>
        <sweep><param name='g' glob='mid/*'/><task arguments='{g}'/></sweep><task/>";
    let mut growing = Growing::new(&format!("{SPLIT}{tasks}"), &[]);
    assert_eq!(growing.tasks(), "split e#2");
    growing.write("parts/a", "");
    assert_eq!(growing.step(&[]).tasks(), "split e#2.1<split e#2");
    growing.write("mid/a", "");
    assert_eq!(growing.step(&[]).tasks(), "split e#2.1<split e#3.1<e#2.1 e#2");
    let sweep = growing.load().unwrap();
    let task = sweep.task(TaskId::new(2));
    assert!(task.inputs[0].path == "mid/a" && sweep.is_product(&task, &task.inputs[0]));
}

#[test]
fn a_likeness_of_names_does_not_make_a_part_wait_for_itself() {
    let tasks = "<task id='list' input='in.txt' stdout='names'/><sweep><param name='n' lines='names'/><task output='{n}.txt'/></sweep>";
    assert_eq!(Growing::new(tasks, &["in.txt"]).tasks(), "list");
}

#[test]
fn whatever_waits_for_a_task_waits_for_all_that_it_expands_to() {
    let mut growing =
        Growing::new("<task id='gen' expands='more.xml'/><task id='merge' after='gen' input='out'/>", &[]);
    assert_eq!(growing.tasks(), "gen merge?<gen");
    growing.write(
        "more.xml",
        "<tasks executable='e'><task id='a' after='gen'/><task id='inner' expands='sub/i.xml'/></tasks>",
    );
    assert_eq!(growing.step(&[]).tasks(), "gen merge?<gen<a<inner a<gen inner<gen");
    growing.write("sub/i.xml", "<apst><tasks><task executable='e' output='out/b'/></tasks></apst>");
    assert_eq!(growing.step(&[]).tasks(), "gen merge<gen<a<inner<e#1/2.1/1.1 a<gen inner<gen e#1/2.1/1.1<gen<inner");
}

#[test]
fn what_a_task_expands_to_cannot_reach_further_than_that_task() {
    for (xml, expected) in [
        ("<apst><compute><host id='h'/></compute></apst>", "more.xml:1:7: a task's output cannot add <compute>"),
        ("<tasks><task shell='e' input='../key'/></tasks>", "more.xml:1:8: `../key` is outside the folder"),
        ("<tasks><task shell='e' output='../.profile'/></tasks>", "`../.profile` is outside the folder"),
        ("<tasks><task shell='e' project='..'/></tasks>", "`..` is outside the folder"),
        ("<tasks><task shell='e' environment='/etc/passwd'/></tasks>", "`/etc/passwd` is outside the folder"),
        ("<tasks><task executable='e' arguments='${SECRET}'/></tasks>", "the submitter's variable `SECRET`"),
        ("<tasks><sweep><param name='x' lines='/etc/passwd'/><task shell='e'/></sweep></tasks>", "outside the folder"),
        ("<tasks><sweep><param name='x' glob='/etc/*'/><task shell='e'/></sweep></tasks>", "outside the folder"),
        ("<tasks>\n<task exectuable='e'/></tasks>", "more.xml:2:7: <task> has no attribute"),
    ] {
        let mut growing = Growing::new("<task expands='more.xml'/>", &[]);
        growing.write("more.xml", xml);
        let refusal = growing.step(&[]).refusal();
        assert!(refusal.contains(expected), "{xml}: {refusal}");
    }
}

#[test]
fn a_recursion_without_end_is_refused() {
    let mut growing = Growing::new("<task expands='0.xml'/>", &[]);
    for depth in 0..=100 {
        let key = growing.source.load(&Environment::new()).unwrap().pending_parts()[0].key().to_owned();
        let text = format!("<tasks><task executable='e' expands='{}.xml'/></tasks>", depth + 1);
        growing.source.record(&key, Finding::Text(text));
    }
    assert!(growing.refusal().contains("100.xml: tasks have expanded to tasks 100 times over"));
}

#[test]
fn a_condition_skips_its_task_and_those_that_read_only_from_skipped_ones() {
    let tasks = "<task id='check'/>
        <task id='more' after='check' if='check.test.loss > 0.1' output='r/more.txt best.txt'/>
        <task id='less' after='check' if='check.test.loss-0.1 &lt;= 0' output='r/less.txt best.txt'/>
        <task id='plot' input='r/more.txt'/><task id='all' input='r/*'/><task id='use' input='best.txt'/><task id='end' after='more'/>";
    let mut growing = Growing::new(tasks, &[]);
    let marks = |growing: &mut Growing| {
        Vec::from_iter(growing.tasks().split(' ').map(|it| it.split('<').next().unwrap().to_owned())).join(" ")
    };
    assert_eq!(marks(&mut growing), "check more? less? plot? all? use? end?");
    assert_eq!(marks(growing.step(&[("test.loss", "0.05")])), "check more! less plot! all use end");
    let sweep = growing.load().unwrap();
    let reason = "its condition `check.test.loss > 0.1` (check.test.loss is 0.05) does not hold";
    assert_eq!(sweep.skip_reason(TaskId::new(1)), Some(reason));
}

#[test]
fn a_condition_finds_the_task_with_its_own_parameters_and_a_missing_value_is_a_failure() {
    for name in ["check-{x}", "check"] {
        let tasks = format!(
            "<sweep><param name='x' values='1 2'/><task id='check-{{x}}' groups='checks'/>
            <task id='fix-{{x}}' after='checks' if='{name}.loss > {{x}}'/><task id='odd-{{x}}' if='{{x}} == 1'/></sweep>"
        );
        let mut growing = Growing::new(&tasks, &[]);
        let tasks = growing.step(&[("loss", "1.5")]).tasks();
        assert_eq!(tasks, "check-1 check-2 fix-1<check-1<check-2 fix-2!<check-1<check-2 odd-1 odd-2!");
        growing.source.forget_findings();
        let sweep = growing.step(&[("los", "1")]).load().unwrap();
        assert!(
            sweep.fault_of(TaskId::new(3)).unwrap().ends_with("`check-2` has no value `loss`; did you mean `los`?")
        );
    }
}

#[test]
fn a_percentage_is_a_number_and_other_text_is_not_taken_for_one() {
    let outcome = |value: &str| {
        let mut growing = Growing::new("<task id='c'/><task after='c' if='c.v > 90 and c.v != 1'/>", &[]);
        let sweep = growing.step(&[("v", value)]).load().unwrap();
        (sweep.skipped().count(), sweep.fault_of(TaskId::new(1)).is_some_and(|it| it.contains("which is not a number")))
    };
    assert_eq!(
        ["92%", "Infinity", "9e0", "NaN", "92 (best)"].map(outcome),
        [(0, false), (0, false), (1, false), (1, false), (0, true)]
    );
}

#[test]
fn rounds_go_on_until_their_condition_holds_or_there_are_the_most() {
    let tasks = "<repeat id='train' until='fit.loss &lt; 0.01' most='3'>
        <task id='fit' input='m-{previous:opt}.pt' output='m-{round}.pt'/><task id='log-{round}' after='fit'/></repeat>
        <task id='last' input='m-{rounds}.pt'/><task id='end' after='train' if='fit.loss &lt; 1'/>";
    let mut growing = Growing::new(tasks, &[]);
    assert_eq!(growing.tasks(), "fit-1 log-1<fit-1 end?<fit-1<log-1");
    let second = "fit-1 log-1<fit-1 fit-2<fit-1<log-1 log-2<fit-1<log-1<fit-2";
    assert_eq!(growing.step(&[("loss", "0.5")]).tasks(), format!("{second} end?<fit-1<log-1<fit-2<log-2"));
    let before = growing.source.clone();
    let ended = growing.step(&[("loss", "1e-3")]).tasks();
    assert_eq!(ended, format!("{second} last<fit-2<log-2 end?<fit-1<log-1<fit-2<log-2"));
    let sweep = growing.load().unwrap();
    let [first, second] = [0, 2].map(|task| sweep.workload.demand(TaskId::new(task)).needs.program);
    assert_eq!(first, second, "all rounds share one law of cost");
    assert_eq!(Vec::from_iter(sweep.awaited_by(&sweep.pending_parts()[0]).map(|it| sweep.name(it))), ["fit-2"]);

    growing.source = before;
    let at_most = growing.step(&[("loss", "NaN")]).step(&[("loss", "0.5")]).tasks();
    assert!(at_most.contains("last<fit-3<log-3") && !at_most.contains("fit-4"), "{at_most}");
}

#[test]
fn each_point_has_rounds_of_its_own_whose_values_may_come_from_the_round_before() {
    let tasks = "<sweep><param name='s' values='a b'/><repeat until='pick.left == 1'>
        <sweep id='runs'><param name='c' lines='keep-{s}-{previous}'/><task id='run-{s}-{c}' output='r/{s}{round}/{c}'/></sweep>
        <task id='pick-{s}' input='r/{s}{round}' output='keep-{s}-{round}'/></repeat></sweep>";
    let mut growing = Growing::new(tasks, &[]);
    for (name, text) in [("keep-a-0", "x\ny"), ("keep-b-0", "z"), ("keep-a-1", "y"), ("keep-b-1", "")] {
        growing.write(name, text);
    }
    let first = "run-a-x-1 run-a-y-1 pick-a-1<run-a-x-1<run-a-y-1";
    assert_eq!(growing.tasks(), format!("{first} run-b-z-1 pick-b-1<run-b-z-1"));
    let tasks = growing.step(&[("left", "2")]).tasks();
    assert!(tasks.starts_with(&format!("{first} pick-a-2?")), "{tasks}");
    let tasks = growing.step(&[]).step(&[("left", "1")]).tasks();
    assert!(
        tasks.contains(" run-a-y-2<run-a-x-1<run-a-y-1<pick-a-1 pick-a-2<") && tasks.contains("pick-b-2!"),
        "{tasks}"
    );
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let fit = "<task id='fit'/>";
    for (tasks, expected) in [
        (format!("{fit}<task if='fit.loss > 1'/>"), "it does not wait for `fit`; add after=\"fit\""),
        (format!("{fit}<task after='fit' if='fti.loss > 1'/>"), "there is no task `fti`; did you mean `fit`?"),
        (format!("{fit}<task after='fit' if='loss > 1'/>"), "`loss` names no task's value"),
        (format!("{fit}<task after='fit' if='fit.loss = 1'/>"), "write `==`"),
        (format!("{fit}<task after='fit' if='fit.loss > 1' input='typo'/>"), "the input `typo` does not exist"),
        ("<sweep><param name='x' values='1 2'/><task id='f-{x}' groups='g'/></sweep><task after='g' if='f.loss > 1'/>".into(), "`f` stands for 2 tasks"),
        (format!("<repeat>{fit}</repeat>"), "nothing says when this <repeat> ends"),
        (format!("<repeat most='1001'>{fit}</repeat>"), "from 1 to 1000 rounds"),
        (format!("<repeat until='fix.loss > 1'>{fit}</repeat>"), "did you mean `fit`?"),
        (format!("{fit}<repeat until='fit.loss > 1'><task/></repeat>"), "put `fit` inside the <repeat>"),
        (format!("<repeat most='2'><repeat most='2'>{fit}</repeat></repeat>"), "cannot hold another"),
        (format!("<sweep><param name='x' range='1..1001'/><repeat most='2'>{fit}</repeat></sweep>"), "more than 1000 repeats"),
        ("<repeat most='2'><task output='m.pt'/></repeat>".into(), "each round would write this output anew"),
        ("<repeat most='2'><task input='m/*'/><task output='m/{round}'/></repeat>".into(), "the outputs of later rounds"),
        ("<repeat most='2'><task input='m-{previous}' output='m-{round}'/></repeat>".into(), "`m-0` does not exist"),
        ("<task id='gen' expands='x.xml'/><task input='out'/>".into(), "wait for `gen` with `after`"),
        (format!("{SPLIT}<sweep><param name='f' glob='parts/*'/><task output='o/{{f}}'/></sweep><task input='p/*'/>"), "`p/*` does not exist"),
        (format!("{SPLIT}<sweep><param name='f' glob='parts/*'/><task id='p-{{f}}'/></sweep><task after='q'/>"), "no task or group `q`"),
        ("<task stdout='c.txt'/><task commands='c.txt'/>".into(), "name the file in its `expands`"),
    ] {
        let refusal = Growing::new(&tasks, &[]).refusal();
        assert!(refusal.contains(expected), "{tasks}: {refusal}");
    }
}
