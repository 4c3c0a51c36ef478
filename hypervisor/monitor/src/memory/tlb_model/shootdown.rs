//! A kernel in a P-enclave, whose threads share page tables, keep translations under several PCIDs, and
//! move between CPUs. They have real TCSs, and flush for each other with FLUSH_TLB.

use motte_abi::leaf::{FLUSH_QUERY, FLUSH_REQUEST};

use super::*;
use crate::mock::rig::{self, Rig, THREADS};

const PCIDS: usize = 2;

#[derive(Default)]
struct KernelThread {
    /// With its CPU.
    inside: Option<(motte_sgx::Thread<'static, 'static>, usize)>,
    last_run: u64,
    /// For each PCID, the mapping at the last request to this thread.
    requested: [u64; PCIDS],
    /// The same, once FLUSH_TLB has said that the thread has no older one.
    promised: [u64; PCIDS],
}

/// Returns how often a thread rightly used an old translation. Each new mapping has a higher frame.
fn live(seed: u64, heeds_requests: bool) -> usize {
    let (mut world, rig) = (World::new(seed), Rig::new());
    let enclave = rig.with_threads(THREADS.len());
    world.enclaves[0].set_mode(Mode::Privileged);
    let mut threads = THREADS.map(|_| KernelThread::default());
    let (mut mappings, mut stale_hits) = ([0; PCIDS], 0);
    for _ in 0..4000 {
        let random = &mut world.random;
        let [this, other] = [(); 2].map(|()| random.usize(..THREADS.len()));
        let (pcid, action, any_cpu) =
            (random.usize(..PCIDS), random.u8(..20), random.usize(..CPUS));
        let is_entering = threads[this].inside.is_none();
        if is_entering {
            let mut running = threads.iter().flat_map(|thread| &thread.inside);
            if running.any(|(_, cpu)| *cpu == any_cpu) {
                continue;
            }
            threads[this].inside = Some((enclave.enter_through(THREADS[this]), any_cpu));
        }
        let (thread, cpu) = threads[this].inside.take().unwrap();
        let Processor { spaces, tlb } = &mut world.cpus[cpu];
        let space = spaces.select(
            &world.shared,
            world.enclaves[0].version(),
            Paging::default(),
        );
        let operation = [FLUSH_REQUEST, FLUSH_QUERY].get(usize::from(action) / 2);
        if is_entering {
            world.serial += 1;
            let previous = core::mem::replace(&mut threads[this].last_run, world.serial);
            space.continue_thread(previous, world.serial);
        } else if let Some(&operation) = operation {
            if operation == FLUSH_REQUEST {
                mappings[pcid] += PAGE;
                threads[other].requested = mappings;
            }
            if rig::flush_tlb(&thread, THREADS[other], operation).unwrap() {
                threads[other].promised = threads[other].requested;
            }
        }
        if heeds_requests && (is_entering || operation.is_some()) {
            space.heed_flush_request(&thread);
        }

        let tag = run(world.hardware, space, Mode::Privileged, tlb);
        let walked = Mapping {
            frame: mappings[pcid],
            writable: true,
        };
        let used = tlb.entry((tag, BASE + pcid as u64)).or_insert(walked).frame;
        assert!(
            used >= threads[this].promised[pcid],
            "a translation outlived its shootdown"
        );
        stale_hits += usize::from(used != walked.frame);
        if action < 17 {
            threads[this].inside = Some((thread, cpu));
        }
    }
    stale_hits
}

#[test]
fn no_thread_uses_a_translation_after_its_shootdown() {
    // One for each kind of hardware.
    for seed in [0, 3, 6] {
        assert!(live(seed, true) > 100);
    }
}

#[test]
#[should_panic(expected = "outlived its shootdown")]
fn if_the_request_is_ignored_one_does() {
    live(0, false);
}
