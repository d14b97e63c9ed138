use proptest::prelude::*;

use super::*;

/// The cases of `printed.txt`: each one's real cause, and what is read from it.
fn real_failures() -> Vec<(&'static str, FailureCause)> {
    let read = |case: &'static str| {
        let (head, stderr) = case.split_once('\n').unwrap();
        let (cause, code) = head.split_once(": ").unwrap();
        (cause, FailureCause::read(Failure { exit_code: code.parse().ok(), stderr, ..Failure::default() }))
    };
    include_str!("printed.txt").split("\n=== ").skip(1).map(read).collect()
}

fn exited(stderr: &str, values: &[&str]) -> FailureCause {
    FailureCause::read(Failure { reason: "exit code 1", exit_code: Some(1), stdout: "", stderr, values })
}

#[test]
fn real_failures_are_alike_just_when_they_have_one_cause() {
    let failures = real_failures();
    assert!(failures.len() > 50);
    for (cause, one) in &failures {
        for (other_cause, other) in &failures {
            assert_eq!(one.is_like(other), cause == other_cause, "{cause}: {one:?}\n{other_cause}: {other:?}");
        }
    }
}

#[test]
fn the_error_is_the_line_that_states_it_and_not_the_last() {
    let failures = real_failures();
    for (cause, error) in [
        ("R lacks brms", "Error in library(brms) : there is no package called ‘brms’"),
        ("R stops", "Error in fit(commandArgs(TRUE)) : the model did not converge after a long search of 3 steps"),
        ("java opens", "Caused by: java.io.FileNotFoundException: a.txt (No such file or directory)"),
        ("python first assert", "AssertionError at `assert x != \"first\"`"),
        ("nosim is not found", "sh: 1: nosim: not found"),
        ("node lacks left-pad", "Error: Cannot find module 'left-pad'"),
        ("make lacks gsl", "a.c:1:10: fatal error: gsl.h: No such file or directory"),
    ] {
        let (_, read) = failures.iter().find(|(name, _)| *name == cause).unwrap();
        assert_eq!(read.error.as_deref(), Some(error));
    }
}

#[test]
fn a_value_of_a_parameter_is_a_detail_unless_it_is_what_is_missing_or_all_that_is_said() {
    let are_alike = |line: &str| {
        let [one, other] = ["alpha", "beta"].map(|value| exited(&line.replace("{}", value), &[value]));
        one.is_like(&other)
    };
    assert!(are_alike("sample {} has too few reads"));
    assert!(are_alike("KeyError: '{}'"));
    assert!(!are_alike("ModuleNotFoundError: No module named '{}'"));
    assert!(!are_alike("error: {}"));
}

#[test]
fn logs_colours_and_farewells_around_an_error_do_not_count() {
    let bare = exited("cannot reach the licence server", &[]);
    for stderr in [
        "epoch 1 test error: 0.52\ncannot reach the licence server\nJob failed\n",
        "\u{1b}[31mcannot reach the licence server\u{1b}[0m\r\nWARNING: cannot remove /tmp/x\r\n",
        "10%\r20%\rcannot reach the licence server\ncleaning up\n",
    ] {
        assert!(exited(stderr, &[]).is_like(&bare), "{stderr}");
    }
    assert!(!exited("cannot read the mesh\nJob failed\n", &[]).is_like(&bare));
    assert!(
        !exited("ERROR: no GPU\ncannot read the mesh", &[]).is_like(&exited("ERROR: no GPU\ndisk is missing", &[]))
    );
}

#[test]
fn without_an_error_the_ending_is_the_cause() {
    let key = |reason, exit_code, stdout, stderr| {
        FailureCause::read(Failure { reason, exit_code, stdout, stderr, values: &[] }).key
    };
    assert_ne!(key("exit code 1", Some(1), "", ""), key("exit code 2", Some(2), "", ""));
    assert_eq!(key("exit code 139", Some(139), "", "step one"), key("killed by signal 11 (SIGSEGV)", None, "", "two"));
    assert_eq!(key("timed out", None, "", "Error: slow"), key("timed out after 10s, which is 5x", None, "", ""));
    let unwritten = ["it did not write its output `a.csv`", "it did not write its output `out/b`"];
    assert_eq!(key(unwritten[0], Some(0), "", "first"), key(unwritten[1], Some(0), "", "second"));
    assert_ne!(key("exit code 1", Some(1), "Error: no mesh", ""), key("exit code 1", Some(1), "Error: no seed", ""));
    assert_eq!(key("exit code 1", Some(1), "one result", ""), key("exit code 1", Some(1), "another", ""));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_text_has_a_cause_that_its_numbers_do_not_change(words in "[a-zé日 :'`‘()/.\n]{0,600}", number: u32) {
        let cause = |number: u32| exited(&format!("{words}\nValueError: row {number} is short"), &[]);
        prop_assert!(!exited(&words, &["é"]).key.is_empty() || words.contains(char::is_alphabetic));
        prop_assert!(cause(number).is_like(&cause(7)));
    }
}
