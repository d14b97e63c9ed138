//! Hosts for the tests of this crate and of those above it.

use gleaner_model::{OwnerLoad, Seconds, ServiceTime, Speed};

use crate::{Capacity, Evidence, OwnerQueue};

/// With owner jobs of about ten seconds.
pub fn host(slots: u32, speed: f64, utilization: f64) -> Capacity {
    Capacity { slots, speed: Speed(speed), ..volatile(utilization, 10.0) }
}

/// One slot of speed 1, with exponential owner jobs of that mean length.
pub fn volatile(utilization: f64, job: f64) -> Capacity {
    let queue = OwnerQueue::new(OwnerLoad {
        utilization,
        service: ServiceTime::Gamma { mean: Seconds(job), deviation: Seconds(job) },
    });
    Capacity {
        slots: 1,
        speed: Speed(1.0),
        is_speed_measured: false,
        memory: None,
        queue,
        doubt: 0.0,
        trend: None,
        present: None,
        launch: Seconds::ZERO,
        longest: None,
        evidence: Evidence::Declared,
    }
}
