use std::cell::{Cell, RefCell};

use libos_volume::Point;
use motte_key_protocol::pins::Record;

use super::*;

/// The service's own rules, with a clock that only `sleep` moves.
#[derive(Default)]
struct Mock {
    record: RefCell<Record>,
    now: Cell<Duration>,
    /// Each request takes two steps, before and after it is carried out. The instance dies at this one.
    steps_left: Cell<Option<u32>>,
}

impl Mock {
    fn step(&self) -> Result<()> {
        ensure!(self.steps_left.get() != Some(0), "crashed");
        self.steps_left.update(|left| left.map(|left| left - 1));
        Ok(())
    }

    fn start(&self, volume: &State) -> Result<Instance> {
        let sleep = |time| self.now.update(|now| now + time);
        Instance::start(self, std::slice::from_ref(volume), sleep)
    }

    /// A whole run that commits twice.
    fn run(&self, volume: &mut State, mount: u8) -> Result<()> {
        let mut instance = self.start(volume)?;
        for stage in [Stage::Running, Stage::Ended] {
            commit(volume, mount);
            let answer = instance.update(self, stage, std::slice::from_ref(volume))?;
            assert!(matches!(answer, Answer::Updated));
        }
        Ok(())
    }

    fn refusal(&self, volume: &State) -> String {
        self.start(volume).err().unwrap().to_string()
    }
}

impl Service for Mock {
    fn ask(&self, request: Request) -> Result<Answer> {
        self.step()?;
        let mut record = self.record.borrow_mut();
        let answer = match request {
            Request::Update(update) => record.update(update, self.now.get()),
            _ => Answer::Pins(record.pins().clone()),
        };
        self.step().map(|()| answer)
    }
}

fn new_volume(id: u8) -> State {
    State {
        path: "/data".into(),
        id: [id; 16],
        latest: Point {
            mount: [0; 16],
            generation: 1,
            position: 0,
        },
        hash: [0; 32],
        earlier: Vec::new(),
    }
}

fn commit(volume: &mut State, mount: u8) {
    if volume.latest.mount != [mount; 16] {
        volume.earlier.insert(0, volume.latest);
        volume.earlier.truncate(63);
        volume.latest.mount = [mount; 16];
    }
    volume.latest.position += 1;
}

#[test]
fn an_older_a_diverged_and_an_empty_volume_are_refused() {
    let (service, mut volume) = (Mock::default(), new_volume(1));
    service.run(&mut volume, 1).unwrap();
    let mut copy = volume.clone();
    service.run(&mut volume, 2).unwrap();
    assert!(service.refusal(&copy).contains("older or diverged"));
    (0..100).for_each(|_| commit(&mut copy, 3));
    assert!(service.refusal(&copy).contains("older or diverged"));
    assert!(service.refusal(&new_volume(2)).contains("new, or another"));
    service.run(&mut volume, 4).unwrap();
    assert_eq!(service.now.get(), Duration::ZERO, "nothing had to wait");
}

#[test]
fn a_second_instance_is_refused_while_the_first_renews_its_lease() {
    let (service, volumes) = (Mock::default(), [new_volume(1)]);
    let mut first = service.start(&volumes[0]).unwrap();
    let second = Instance::start(&service, &volumes, |time| {
        service.now.update(|now| now + time);
        let answer = first.update(&service, Stage::Running, &volumes).unwrap();
        assert!(matches!(answer, Answer::Updated));
    });
    assert!(second.err().unwrap().to_string().contains("is running"));
}

#[test]
fn no_series_of_crashes_locks_the_true_volume_out() {
    for (first, later) in (0..9).flat_map(|first| (0..9).map(move |later| (first, later))) {
        let (service, mut volume) = (Mock::default(), new_volume(1));
        // More runs than a volume remembers.
        for mount in 1..80 {
            service.now.update(|now| now + LEASE);
            (service.steps_left).set(Some(if mount == 1 { first } else { later }));
            if let Err(error) = service.run(&mut volume, mount) {
                assert_eq!(error.to_string(), "crashed");
            }
        }
        service.steps_left.set(None);
        service.run(&mut volume, 80).unwrap();
    }
}
