//! Entries racing with removal, eviction, destruction and TLB shootdown, and leaves with each other, in
//! every order that loom can produce with two preemptions, and with every value that the memory model
//! lets a load see.

extern crate motte_sgx_loom as motte_sgx;

#[allow(dead_code)]
#[path = "../tests/rules/rig.rs"]
mod rig;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use motte_abi::leaf::{FLUSH_QUERY, FLUSH_REQUEST};
use motte_abi::sgx::{PageType, SecInfo};
use motte_sgx::{Outcome, PagingKey, Thread};
use motte_x86::{Access, LinearAddr, PhysAddr};
use rig::*;

const SECRET: u64 = 0x5ec2_e700_5ec2_e700;

/// The standard enclave, with the secret in its data page.
#[derive(Clone, Copy)]
struct Scene {
    rig: &'static Rig,
    enclave: &'static Enclave<'static>,
}

impl Scene {
    fn enter(self) -> Option<Thread<'static, 'static>> {
        let tcs = self.enclave.at(TCS);
        self.rig.eenter(tcs, XCR0, &mut caller()).ok()
    }

    /// A CPU that has the page in its TLB uses it as long as the generation is the first.
    fn use_the_page(self) -> bool {
        self.enter().is_some_and(|thread| {
            let is_mapped = thread
                .explain_fault(LinearAddr(DATA), Access::Read)
                .is_none();
            if is_mapped || thread.generation == 0 {
                let word = &self.rig.frame(self.enclave.at(DATA))[0];
                assert_eq!(word.load(Relaxed), SECRET, "the page went under a thread");
            }
            is_mapped
        })
    }
}

/// Runs the two on different CPUs. Each must succeed in some orders and fail in others.
fn race(first: fn(Scene) -> bool, second: fn(Scene) -> bool) {
    for has_context in [false, true] {
        explore(|rig| rig.running(&secs()), first, second, has_context);
    }
}

type Build = fn(&'static Rig) -> Enclave<'static>;

fn explore(build: Build, first: fn(Scene) -> bool, second: fn(Scene) -> bool, has_context: bool) {
    let seen: &[[AtomicU32; 2]; 2] = Box::leak(Box::default());
    let mut explorer = loom::model::Builder::new();
    (explorer.max_branches, explorer.preemption_bound) = (60_000, Some(2));
    explorer.check(move || {
        let spawn = |work: Box<dyn FnOnce() + Send>| {
            let builder = loom::thread::Builder::new().stack_size(1 << 17);
            builder.spawn(work).unwrap()
        };
        let play = move || {
            let rig: &Rig = Box::leak(Box::new(Rig::new()));
            let enclave: &Enclave = Box::leak(Box::new(build(rig)));
            rig.write(enclave.at(DATA), &SECRET.to_le_bytes());
            // The next entry then races with a context in hand.
            if has_context {
                drop(enclave.enter());
            }
            let run = move |cpu: usize| {
                let succeeded = [first, second][cpu](Scene { rig, enclave });
                seen[cpu][usize::from(succeeded)].fetch_add(1, Relaxed);
            };
            let other = spawn(Box::new(move || run(1)));
            run(0);
            other.join().unwrap();
        };
        spawn(Box::new(play)).join().unwrap();
    });
    let counts = seen.as_flattened().iter();
    assert!(
        counts
            .map(|count| count.load(Relaxed))
            .all(|count| count > 0),
        "{seen:?}"
    );
}

#[test]
fn a_tcs_has_one_thread() {
    let enter_for_good = |scene: Scene| scene.enter().map(std::mem::forget).is_some();
    race(enter_for_good, |scene| {
        let entered = scene.enter().map(std::mem::forget).is_some();
        let status = scene.rig.sgx.describe(scene.enclave.secs).unwrap();
        assert!(status.threads_inside <= 1);
        entered
    });
}

#[test]
fn no_page_is_removed_under_a_thread() {
    race(Scene::use_the_page, |Scene { rig, enclave }| {
        rig.sgx.eremove(enclave.at(DATA)).is_ok()
    });
}

#[test]
fn no_page_is_evicted_under_a_thread() {
    race(Scene::use_the_page, |Scene { rig, enclave }| {
        let key = PagingKey::new([7; 32]);
        rig.sgx.pause(enclave.secs, true).unwrap();
        let evicted = rig
            .sgx
            .ewb(&key, PhysAddr(enclave.at(DATA)), &mut [0; 4096]);
        rig.sgx.pause(enclave.secs, false).unwrap();
        evicted.is_ok()
    });
}

#[test]
fn no_thread_enters_an_enclave_that_is_being_destroyed() {
    race(Scene::use_the_page, |Scene { rig, enclave }| {
        let pages = [TCS, CODE, SSA, SSA + PAGE, DATA].map(|address| enclave.at(address));
        let mut frames = pages.iter().chain(&enclave.tables).chain([&enclave.secs]);
        frames.all(|&frame| rig.sgx.eremove(frame).is_ok())
    });
}

/// The requester changes a page-table entry, and reuses the old page once it is told that it may.
#[test]
fn a_thread_flushes_as_it_enters_or_the_requester_waits_for_it() {
    const OLD_PAGE: usize = 0;
    const ENTRY: usize = 1;
    let run = |Scene { rig, enclave }| {
        let (thread, data) = (enclave.enter(), rig.frame(enclave.at(DATA)));
        let flushes = thread.take_flush_request();
        if flushes {
            assert_eq!(data[ENTRY].load(Relaxed), 1, "it walks the old table");
        } else {
            assert_eq!(
                data[OLD_PAGE].load(Relaxed),
                SECRET,
                "the page went under a thread"
            );
        }
        flushes
    };
    let shoot_down = |Scene { rig, enclave }| {
        let (thread, data) = (
            enclave.enter_through(THREADS[1]),
            rig.frame(enclave.at(DATA)),
        );
        data[ENTRY].store(1, Relaxed);
        let flush = |operation| flush_tlb(&thread, TCS, operation).unwrap();
        let is_flushed = flush(FLUSH_REQUEST) || flush(FLUSH_QUERY);
        if is_flushed {
            data[OLD_PAGE].store(0, Relaxed);
        }
        is_flushed
    };
    explore(|rig| rig.with_threads(2), run, shoot_down, true);
}

#[test]
fn a_batch_that_loses_its_last_page_to_another_thread_leaves_the_first_pending() {
    const NEW: u64 = BASE + 8 * PAGE;
    fn accept(thread: &Thread, start: u64, count: u64) -> bool {
        let info = SecInfo::new(PageType::Reg, RW);
        accept_pages(thread, info, start, count) == Ok((Outcome::Done, 0))
    }
    let build: Build = |rig| {
        let mut enclave = rig.with_threads(2);
        for address in [NEW, NEW + PAGE] {
            enclave.augment(address).unwrap();
        }
        enclave
    };
    let both = |scene: Scene| {
        let thread = scene.enclave.enter();
        let has_both = accept(&thread, NEW, 2);
        assert_ne!(accept(&thread, NEW, 1), has_both, "it stopped halfway");
        has_both
    };
    let last = |scene: Scene| accept(&scene.enclave.enter_through(THREADS[1]), NEW + PAGE, 1);
    explore(build, both, last, false);
}
