//! The counters behind the metrics.

use restante_broker::{QueueKind, Reason};

use crate::rig::{World, arguments, message};

#[test]
fn a_rejection_counts_as_a_death_with_or_without_a_dead_letter_exchange() {
    let mut world = World::with_jobs(arguments());
    world.declare("bare", arguments());
    for queue in ["jobs", "bare", "bare"] {
        world.publish(queue, message("poison"));
        let delivery = world.get(queue);
        world.reject(&delivery);
    }

    let counters = world.machine.broker.totals().counters;
    let rejected = |has_exchange| counters.deaths(QueueKind::Classic, has_exchange, Reason::Rejected);
    assert_eq!((rejected(true), rejected(false)), (1, 2));
    assert_eq!(["jobs", "bare"].map(|queue| world.machine.queue(queue).unwrap().dropped), [0, 2]);
}
