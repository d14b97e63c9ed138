//! Requirements, licences and GPUs. The GPUs are those of a stand-in for `nvidia-smi`.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;

use crate::support::{Finished, Lab, contents, wait_until};
use crate::{counts, number, signal, text};

/// Two GPUs. Each file in `apps` is a line of its list of processes.
const NVIDIA_SMI: &str = r#"#!/bin/sh
[ "$2" = --format=csv,noheader,nounits ] || exit 2
case $1 in
--query-gpu=index,uuid,memory.total,utilization.gpu,name)
    printf '%s\n' '0, GPU-0, 24576, 0, NVIDIA GeForce RTX 3090' '1, GPU-1, 24576, [N/A], NVIDIA GeForce RTX 3090' ;;
--query-compute-apps=gpu_uuid,pid,used_memory) cat "${0%/*}"/apps/* 2>/dev/null || true ;;
*) exit 2 ;;
esac
"#;
/// It shows on its GPU, notes that and its name in `begun`, and waits for `go`.
const GUEST: &str = r#"#!/bin/sh
trap 'rm -f "$LAB/apps/$$"' EXIT
trap 'exit 1' TERM
echo "GPU-$CUDA_VISIBLE_DEVICES, $$" >"$LAB/apps/$$"
echo "$GLEANER_TASK:${CUDA_VISIBLE_DEVICES-all}" >>"$LAB/begun"
until [ -e "$LAB/go" ]; do sleep 0.1; done
"#;

fn lab() -> Lab {
    let lab = Lab::new();
    [("nvidia-smi", NVIDIA_SMI), ("guest", GUEST), ("begun", ""), ("apps/none", "")]
        .into_iter()
        .for_each(|(name, text)| lab.write(name, text));
    lab
}

/// With the stand-in on the PATH of the service, which this has to be the one to start.
fn with_gpus(lab: &Lab, arguments: &[&str]) -> Finished {
    allowing(lab, None, arguments)
}

/// The same with that as `CUDA_VISIBLE_DEVICES`.
fn allowing(lab: &Lab, list: Option<&str>, arguments: &[&str]) -> Finished {
    let path = format!("{}:{}", lab.folder.display(), std::env::var("PATH").unwrap());
    let mut command = lab.command(&[&["--json"], arguments].concat());
    command.env("PATH", path).env_remove("CUDA_VISIBLE_DEVICES").envs(list.map(|list| ("CUDA_VISIBLE_DEVICES", list)));
    Finished::of(command.spawn().unwrap())
}

fn begun(lab: &Lab, count: usize) -> Vec<String> {
    wait_until("tasks begin", || lab.read("begun").lines().count() >= count);
    lab.read("begun").lines().map(String::from).collect()
}

#[track_caller]
fn wait_to_hear(lab: &Lab, about: &[&str], words: &str) {
    wait_until(words, || lab.printed(&[&["why"], about].concat()).contains(words));
}

#[test]
fn gpus_are_found_granted_by_index_and_shared() {
    let lab = lab();
    let hosts = with_gpus(&lab, &["host", "doctor"]).exits(0);
    let attributes = &hosts["hosts"][0]["attributes"];
    assert_eq!((&attributes["gpus"], &attributes["gpu_memory"]), (&2.0.into(), &((24_u64 << 30) as f64).into()));
    assert!(lab.printed(&["host", "list"]).contains("gpu_model = NVIDIA GeForce RTX 3090"));

    lab.sweep(
        r#"<compute><host id="h" cpus="6"/></compute><tasks executable="./guest" requires="gpu_model like '*3090'">
        <task id="whole" gpus="1" priority="1"/><task id="none"/>
        <sweep><param name="n" range="1..3"/><task id="half{n}" gpus="0.5"/></sweep></tasks>"#,
    );
    with_gpus(&lab, &["submit", "s.xml"]).exits(0);
    let begun = begun(&lab, 4);
    let of = |name| {
        BTreeSet::from_iter(begun.iter().filter(|it| it.starts_with(name)).filter_map(|it| it.split(':').nth(1)))
    };
    assert_eq!([of("none"), &of("whole") | &of("half")], [[""].into(), ["0", "1"].into()]);
    assert_eq!(of("half").len(), 1, "{begun:?}");
    wait_to_hear(&lab, &["s", "half1", "half2", "half3"], "waits for 0.5 of a GPU on h: other tasks have its GPUs");
    lab.write("go", "");
    assert_eq!(counts(&lab.run(&["wait", "--timeout", "100s"]).exits(0))[0], 5);
}

#[test]
fn a_gpu_is_left_alone_while_an_owner_uses_it() {
    let lab = lab();
    lab.write("apps/ann", "GPU-0, 1\n");
    with_gpus(&lab, &["run", "--detach", "--gpus", "1", "--requires", "gpu_memory >= 16G", "--", "./guest"]).exits(0);
    assert_eq!(begun(&lab, 1), ["guest#1:1"]);
    lab.write("apps/bob", "GPU-1, 1\n");
    wait_to_hear(&lab, &["guest", "guest#1"], "waits for 1 GPU on local: owners are using 2 of its 2 GPUs");
    fs::remove_file(lab.folder.join("apps/ann")).unwrap();
    assert_eq!(begun(&lab, 2)[1], "guest#1:0");
    lab.write("go", "");
    lab.run(&["wait", "--timeout", "100s"]).exits(0);
}

#[test]
fn sweeps_on_one_agent_each_keep_to_the_gpus_that_their_submitters_allow() {
    let lab = lab();
    for (name, list, running) in [("first", "1", 1), ("second", "GPU-0", 2)] {
        let tasks = format!("<task id='{name}1'/><task id='{name}2'/>");
        let sweep =
            format!("<compute><host id='h' cpus='4'/></compute><tasks executable='./guest' gpus='1'>{tasks}</tasks>");
        lab.write(&format!("{name}.xml"), &format!("<apst>{sweep}</apst>"));
        allowing(&lab, Some(list), &["submit", &format!("{name}.xml")]).exits(0);
        begun(&lab, running);
        let waits = "waits for 1 GPU on h: other tasks have the 1 GPU that CUDA_VISIBLE_DEVICES allows";
        wait_to_hear(&lab, &[name, &format!("{name}1"), &format!("{name}2")], waits);
    }
    lab.write("go", "");
    let mut begun = begun(&lab, 4);
    begun.sort();
    assert_eq!(begun, ["first1:1", "first2:1", "second1:0", "second2:0"]);
}

#[test]
fn gpus_are_limited_by_a_setup_a_login_or_a_tasks_own_variable_in_runs_and_in_plans() {
    let login = "<command prefix=\"env XDG_CACHE_HOME='${LAB}/cache' CUDA_VISIBLE_DEVICES=GPU-1\"/>";
    let plain = "gpus='2' agent='misfit' setup='export CUDA_VISIBLE_DEVICES=1'";
    for (attributes, access, env) in [
        ("setup='export CUDA_VISIBLE_DEVICES=1'", "", ""),
        ("", login, ""),
        ("", "", "<env name='CUDA_VISIBLE_DEVICES' value='1'/>"),
        (plain, "<command prefix=\"env XDG_CACHE_HOME='${LAB}/cache'\"/>", ""),
    ] {
        let lab = lab();
        lab.write("misfit", "#!/bin/sh\nexit 1\n");
        lab.sweep(&format!(
            "<compute><host id='h' cpus='2' speed='1' {attributes}>{access}</host></compute><tasks>{env}<sweep><param name='n' range='1..2'/>
            <task shell='sleep 0.2; echo $CUDA_VISIBLE_DEVICES' gpus='1' cost='1h' stdout='out/{{n}}'/></sweep></tasks>"
        ));
        let plan = with_gpus(&lab, &["plan", "s.xml"]).exits(0);
        let bars = plan["assignments"].as_array().unwrap();
        assert!(number(&bars[1]["start"]) >= number(&bars[0]["end"]) - 1.0, "{attributes}{access}{env}: {plan}");
        with_gpus(&lab, &["run", "s.xml"]).exits(0);
        assert_eq!([lab.read("out/1"), lab.read("out/2")], ["1\n"; 2], "{attributes}{access}{env}");
    }
}

#[test]
fn a_parameter_can_choose_each_tasks_gpu_and_an_empty_list_allows_none() {
    let lab = lab();
    lab.sweep(
        "<tasks><sweep><param name='g' values='1 0'/><env name='CUDA_VISIBLE_DEVICES' value='{g}'/>
        <task shell='echo {g}:$CUDA_VISIBLE_DEVICES >>\"$LAB/begun\"' gpus='0.5'/></sweep></tasks>",
    );
    let refused = allowing(&lab, Some(""), &["run", "s.xml"]);
    assert!(format!("{}{}", refused.json, refused.stderr).contains("CUDA_VISIBLE_DEVICES allows it 0 of the host's 2"));
    with_gpus(&lab, &["run", "s.xml"]).exits(0);
    assert_eq!(BTreeSet::from_iter(begun(&lab, 2)), ["0:0", "1:1"].map(String::from).into());
}

#[test]
fn a_licence_is_shared_by_sweeps_and_outlasts_the_service() {
    let lab = lab();
    for (name, host) in [("first", "<host id='a'/>"), ("second", "<host id='b'><command prefix='env'/></host>")] {
        let task = format!("<task id='{name}' executable='./guest' uses='cad'/>");
        let sweep =
            format!("<apst><compute>{host}<resource id='cad' count='1'/></compute><tasks>{task}</tasks></apst>");
        lab.write(&format!("{name}.xml"), &sweep);
        let mut submit = lab.command(&["--json", "submit", &format!("{name}.xml")]);
        Finished::of(submit.env("XDG_CACHE_HOME", lab.folder.join("cache")).spawn().unwrap()).exits(0);
        begun(&lab, 1);
    }
    let waits = "second waits for 1 of `cad`: 1 of 1 are granted: 1 on a.";
    wait_to_hear(&lab, &["second", "second"], waits);
    signal(lab.service().unwrap(), Signal::KILL);
    wait_until("the service is gone", || lab.service().is_none());
    wait_to_hear(&lab, &["second", "second"], waits);
    assert_eq!(begun(&lab, 1), ["first:"]);
    lab.run(&["cancel", "first"]).exits(0);
    assert_eq!(begun(&lab, 2)[1], "second:");
    lab.write("go", "");
    lab.run(&["wait", "second", "--timeout", "100s"]).exits(0);
}

#[test]
fn the_clause_that_keeps_a_task_waiting_is_named() {
    let lab = lab();
    lab.sweep(
        r#"<compute><host id="small" memory="8G"/><host id="picky" memory="64G" accepts="priority > 0"/></compute>
        <tasks shell="echo $GLEANER_HOST" cost="1s" requires="os == 'linux' and memory >= 16G">
        <task id="urgent" priority="1" stdout="where"/><task id="idle"/></tasks>"#,
    );
    let clause = "the task requires `memory >= 16G` (memory is 8G)";
    assert!(lab.run(&["plan", "s.xml"]).json.to_string().contains(clause));
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_to_hear(&lab, &["s", "idle"], &format!("idle cannot run on small: {clause}."));
    wait_to_hear(&lab, &["s", "idle"], "on picky: it accepts only `priority > 0` (priority is 0).");
    wait_until("the other is done", || lab.folder.join("where").exists());
    assert_eq!(lab.read("where"), "picky\n");

    let refused = lab.run(&["check", "--requires", "memory > 1G and arhc == 'x'", "--", "true"]).exits(2);
    assert!(text(&refused["errors"][0]["message"]).contains("at character 17: no host has the attribute `arhc`"));
}

#[test]
fn a_host_out_of_reach_keeps_its_licence_after_its_sweep_is_over() {
    let lab = lab();
    lab.write("door", "#!/bin/sh\n[ ! -e \"$LAB/shut\" ] && XDG_CACHE_HOME=$LAB/cache exec \"$@\"\n");
    let submit = |name: &str, host: &str, task: &str| {
        let compute = format!("<compute>{host}<resource id='cad' count='1'/></compute>");
        lab.sweep(&format!("{compute}<tasks><task id='{name}' {task}/></tasks>"));
        lab.run(&["submit", "s.xml", "--name", name]).exits(0);
    };
    let stop_service = || {
        signal(lab.service().unwrap(), Signal::KILL);
        wait_until("the service is gone", || lab.service().is_none());
    };
    let (far, licensed) = ("<host id='far'><command prefix='./door'/></host>", "executable='./guest' uses='cad'");
    submit("first", far, licensed);
    begun(&lab, 1);
    lab.write("shut", "");
    stop_service();
    lab.run(&["cancel", "first"]).exits(0);
    lab.run(&["wait", "first", "--timeout", "100s"]).exits(130);
    stop_service();
    submit("second", "<host id='near'/>", licensed);
    wait_to_hear(&lab, &["second", "second"], "1 of 1 are granted: 1 on far (out of reach, for up to");

    fs::remove_file(lab.folder.join("shut")).unwrap();
    submit("third", far, "shell='true'");
    assert_eq!(begun(&lab, 2), ["first:", "second:"]);
    assert_eq!(contents(&lab.folder.join("apps")).len(), 2, "the first still runs");
    lab.write("go", "");
    lab.run(&["wait", "second", "--timeout", "100s"]).exits(0);
}

#[test]
fn a_host_without_an_agent_grants_the_gpus_that_it_declares() {
    let lab = lab();
    lab.write("misfit", "#!/bin/sh\nexit 1\n");
    lab.sweep(
        r#"<compute><host id="h" gpus="2" agent="misfit"><command prefix="env XDG_CACHE_HOME='${LAB}/cache'"/></host></compute>
        <tasks shell="echo [${CUDA_VISIBLE_DEVICES-all}]" requires="os like 'l*' and not memory > 0">
        <task gpus="2" stdout="both"/><task stdout="none"/></tasks>"#,
    );
    lab.run(&["run", "s.xml"]).exits(0);
    assert_eq!([lab.read("both"), lab.read("none")], ["[0,1]\n", "[]\n"]);
}
