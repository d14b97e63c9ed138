//! Tasks that run in the submitter's own folder.

use super::says;
use crate::counts;
use crate::support::{Lab, Login, Pool, contents};

#[test]
fn tasks_run_in_the_folder_itself_on_the_hosts_that_share_it() {
    let lab = Lab::new();
    let sharing = Pool::start(&[Login::Quiet]);
    let apart = Pool::apart_from(&lab, 1);
    let host = |id, pool: &Pool, more| {
        format!("<host id='{id}' cpus='1' {more}><ssh server='h0' config='{}'/></host>", pool.config().display())
    };
    lab.write("work.sh", "cat data > out/$1; echo \"$PWD\" > where$1");
    lab.write("data", "size=1");
    let run = |hosts: &[String], flags: &[&str]| {
        lab.sweep(&format!(
            "<compute>{}</compute><tasks in-place='yes'><sweep><param name='x' range='1..2'/>
            <task shell='sh work.sh {{x}}' input='data' output='out/{{x}}'/></sweep></tasks>",
            hosts.concat()
        ));
        lab.run(&[&["run", "s.xml"], flags].concat())
    };
    let reason =
        format!("does not share {}, which --in-place needs: its folder of that name is another", lab.folder.display());
    says(run(&[host("far", &apart, "")], &[]), 3, &reason);

    let hosts = [host("near", &sharing, ""), host("far", &apart, "")];
    assert_eq!(counts(&run(&hosts, &[]).exits(0)), [2, 0, 0, 0]);
    assert_eq!(lab.read("where2").trim(), lab.folder.to_str().unwrap());
    assert_eq!(contents(&lab.folder), ["data", "out", "out/1", "out/2", "s.xml", "where1", "where2", "work.sh"]);
    assert_eq!(contents(&sharing.home(0).join(".cache/gleaner/cache")), ["disk"], "nothing was sent");
    assert_eq!(lab.run(&["results", "--value", "size"]).exits(0)["results"][0]["values"]["size"], 1);
    assert_eq!(counts(&run(&hosts, &[]).exits(0)), [0, 2, 0, 0]);

    lab.write("data", "size=2");
    says(run(&hosts, &[]), 2, "/data has changed on near");
    assert_eq!(counts(&run(&[host("near", &sharing, "agent='/bin/false'")], &["--rerun"]).exits(0)), [2, 0, 0, 0]);
    assert_eq!(lab.read("out/1"), "size=2");
}

#[test]
fn a_host_that_does_not_share_the_folder_still_takes_a_sweeps_other_tasks() {
    let lab = Lab::new();
    let pool = Pool::apart_from(&lab, 1);
    let tasks = "<tasks><task id='here' in-place='yes' shell='true'/><task shell='true'/></tasks>";
    lab.sweep(&(pool.compute(&[""]) + tasks));
    assert_eq!(counts(&says(lab.run(&["run", "s.xml"]), 1, "does not share")), [1, 0, 1, 0]);
}
