use super::*;

#[test]
fn time_taken_by_owners_lengthens_a_timeout_only_for_a_task_that_wants_a_cpu() {
    let allowance_after = |runnable, busy| {
        let guests = Guests::default();
        guests.admit(&Arc::new(Order { timeout: Some(Seconds(10.0)), ..crate::examples::order(0) }), 0);
        guests.register().values_mut().for_each(|guest| {
            guest.leader = Pid::from_raw(i32::MAX).zip(Instant::now().checked_sub(Duration::from_secs(4)))
        });
        let processes = vec![
            Process { pid: i32::MAX, ..Process::default() },
            Process { pid: i32::MAX - 1, parent: i32::MAX, runnable, ..Process::default() },
        ];
        guests.follow(
            &Snapshot { at: 0.0, cores: 2, idle: 0.0, processes },
            &Usage { seconds: 4.0, busy, ..Usage::default() },
        );
        guests.register()[&AttemptId(0)].allowance.unwrap().as_secs()
    };
    let cases = [(true, 4.0), (true, 3.0), (true, 2.0), (false, 4.0)];
    assert_eq!(cases.map(|(runnable, busy)| allowance_after(runnable, busy)), [14, 12, 10, 10]);
}

#[test]
fn what_is_learned_of_a_task_does_not_depend_on_its_gpus() {
    let order = Arc::new(crate::examples::order(0));
    let granted = order.clone().granted(Some(gleaner_model::GpuGrant::default()));
    assert!(granted.env != order.env && granted.task_key() == order.task_key());
}
