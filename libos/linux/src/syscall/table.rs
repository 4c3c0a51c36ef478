//! Every system call that has a name here, with its function or the lack of one.

use linux_raw_sys::general;

use super::argument::{Function, Kind};
#[cfg(feature = "network")]
use super::socket;
use super::{
    Entry, Support, capabilities, descriptors, futexes, identity, io, memory, missing, names, open,
    poll, processes, scheduling, signals, splice, status, system, time, xattr,
};
use crate::ipc::{message_queues, messages, semaphores, shared_memory};

macro_rules! implemented {
    ($($constant:ident => $function:path $(| $limits:literal)?,)*) => {&[$(Entry {
        number: general::$constant,
        constant: stringify!($constant),
        handler: |call| $function.invoke(call),
        kinds: || $function.kinds(),
        support: Support::Implemented(concat!($($limits)?)),
    }),*]};
}

macro_rules! absent {
    ($support:ident: $($constant:ident)*) => {&[$(Entry {
        number: general::$constant,
        constant: stringify!($constant),
        handler: missing,
        kinds: || (&[Kind::Address; 3], Kind::Long),
        support: Support::$support,
    }),*]};
}

pub(super) const GROUPS: &[(&str, &[Entry])] = &[
    (
        "Reading and writing",
        implemented! {
            __NR_read => io::read, __NR_write => io::write, __NR_pread64 => io::pread, __NR_pwrite64 => io::pwrite,
            __NR_readv => io::readv, __NR_writev => io::writev, __NR_preadv => io::preadv, __NR_pwritev => io::pwritev,
            __NR_preadv2 => io::preadv2, __NR_pwritev2 => io::pwritev2, __NR_lseek => io::lseek,
            __NR_fsync => io::fsync | "Only the files of a volume are ever written out",
            __NR_fdatasync => io::fdatasync, __NR_sync_file_range => io::sync_file_range,
            __NR_syncfs => io::syncfs, __NR_sync => io::sync,
            __NR_fadvise64 => io::fadvise, __NR_readahead => io::readahead,
            __NR_sendfile => splice::sendfile, __NR_copy_file_range => splice::copy_file_range,
            __NR_splice => splice::splice | "Its source is a pipe, a socket or a regular file", __NR_tee => splice::tee,
        },
    ),
    (
        "Descriptors",
        implemented! {
            __NR_open => open::open, __NR_openat => open::openat, __NR_creat => open::creat,
            __NR_memfd_create => open::memfd_create, __NR_pipe => open::pipe, __NR_pipe2 => open::pipe2,
            __NR_eventfd => open::eventfd, __NR_eventfd2 => open::eventfd2,
            __NR_inotify_init => open::inotify_init | "It sees no change that the host makes", __NR_inotify_init1 => open::inotify_init1,
            __NR_inotify_add_watch => open::inotify_add_watch, __NR_inotify_rm_watch => open::inotify_rm_watch,
            __NR_close => descriptors::close, __NR_close_range => descriptors::close_range,
            __NR_dup => descriptors::dup, __NR_dup2 => descriptors::dup2, __NR_dup3 => descriptors::dup3,
            __NR_fcntl => descriptors::fcntl | "No leases, and no F_NOTIFY", __NR_flock => descriptors::flock,
            __NR_ioctl => descriptors::ioctl | "Those of terminals, pipes and sockets",
            __NR_poll => poll::poll, __NR_ppoll => poll::ppoll, __NR_select => poll::select, __NR_pselect6 => poll::pselect,
            __NR_epoll_create => poll::epoll_create, __NR_epoll_create1 => poll::epoll_create1, __NR_epoll_ctl => poll::epoll_ctl,
            __NR_epoll_wait => poll::epoll_wait, __NR_epoll_pwait => poll::epoll_pwait, __NR_epoll_pwait2 => poll::epoll_pwait2,
        },
    ),
    (
        "Names",
        implemented! {
            __NR_mkdir => names::mkdir, __NR_mkdirat => names::mkdirat, __NR_mknod => names::mknod, __NR_mknodat => names::mknodat,
            __NR_symlink => names::symlink, __NR_symlinkat => names::symlinkat, __NR_link => names::link, __NR_linkat => names::linkat,
            __NR_unlink => names::unlink, __NR_unlinkat => names::unlinkat, __NR_rmdir => names::rmdir,
            __NR_rename => names::rename, __NR_renameat => names::renameat, __NR_renameat2 => names::renameat2 | "No RENAME_WHITEOUT",
            __NR_readlink => names::readlink, __NR_readlinkat => names::readlinkat,
            __NR_getdents => names::getdents, __NR_getdents64 => names::getdents64,
            __NR_getcwd => names::getcwd, __NR_chdir => names::chdir, __NR_fchdir => names::fchdir,
            __NR_chroot => names::chroot, __NR_umask => names::umask,
        },
    ),
    (
        "Attributes of files",
        implemented! {
            __NR_stat => status::stat, __NR_lstat => status::lstat, __NR_fstat => status::fstat, __NR_newfstatat => status::fstatat,
            __NR_statx => status::statx | "No time of birth", __NR_statfs => status::statfs, __NR_fstatfs => status::fstatfs,
            __NR_access => status::access, __NR_faccessat => status::faccessat, __NR_faccessat2 => status::faccessat2,
            __NR_chmod => status::chmod, __NR_fchmod => status::fchmod, __NR_fchmodat => status::fchmodat, __NR_fchmodat2 => status::fchmodat2,
            __NR_chown => status::chown, __NR_lchown => status::lchown, __NR_fchown => status::fchown, __NR_fchownat => status::fchownat,
            __NR_utime => status::utime, __NR_utimes => status::utimes, __NR_futimesat => status::futimesat, __NR_utimensat => status::utimensat,
            __NR_truncate => status::truncate, __NR_ftruncate => status::ftruncate,
            __NR_fallocate => status::fallocate | "It allocates, and punches holes",
            __NR_setxattr => xattr::setxattr | "`user.` and `trusted.` only; those of the host's files are not seen",
            __NR_lsetxattr => xattr::lsetxattr, __NR_fsetxattr => xattr::fsetxattr,
            __NR_getxattr => xattr::getxattr, __NR_lgetxattr => xattr::lgetxattr, __NR_fgetxattr => xattr::fgetxattr,
            __NR_listxattr => xattr::listxattr, __NR_llistxattr => xattr::llistxattr, __NR_flistxattr => xattr::flistxattr,
            __NR_removexattr => xattr::removexattr, __NR_lremovexattr => xattr::lremovexattr, __NR_fremovexattr => xattr::fremovexattr,
        },
    ),
    (
        "Memory",
        implemented! {
            __NR_brk => memory::brk, __NR_mmap => memory::mmap | "No huge pages", __NR_munmap => memory::munmap,
            __NR_mprotect => memory::mprotect, __NR_mremap => memory::mremap | "No MREMAP_DONTUNMAP", __NR_madvise => memory::madvise,
            __NR_msync => memory::msync, __NR_mincore => memory::mincore,
            __NR_mlock => memory::mlock, __NR_mlock2 => memory::mlock2, __NR_munlock => memory::munlock,
            __NR_mlockall => memory::mlockall, __NR_munlockall => memory::munlockall, __NR_membarrier => memory::membarrier,
        },
    ),
    (
        "Processes and threads",
        implemented! {
            __NR_fork => processes::fork, __NR_vfork => processes::vfork,
            __NR_clone => processes::clone | "No namespaces. A thread shares its files and directories", __NR_clone3 => processes::clone3,
            __NR_execve => processes::execve | "64-bit ELF programs, and scripts", __NR_execveat => processes::execveat,
            __NR_exit => processes::exit, __NR_exit_group => processes::exit_group,
            __NR_wait4 => processes::wait4, __NR_waitid => processes::waitid, __NR_pidfd_open => processes::pidfd_open,
            __NR_arch_prctl => processes::arch_prctl | "FS and GS",
            __NR_prctl => processes::prctl | "Names, subreapers, the parent's death, dumpability, capabilities and NO_NEW_PRIVS",
            __NR_futex => futexes::futex | "PI locks work, but lend no priority. No requeueing to one",
            __NR_set_tid_address => futexes::set_tid_address,
            __NR_set_robust_list => futexes::set_robust_list, __NR_get_robust_list => futexes::get_robust_list,
        },
    ),
    (
        "Identity",
        implemented! {
            __NR_getpid => identity::getpid, __NR_getppid => identity::getppid, __NR_gettid => identity::gettid,
            __NR_getpgid => identity::getpgid, __NR_getpgrp => identity::getpgrp, __NR_setpgid => identity::setpgid,
            __NR_getsid => identity::getsid, __NR_setsid => identity::setsid,
            __NR_getuid => identity::getuid, __NR_geteuid => identity::geteuid, __NR_getresuid => identity::getresuid,
            __NR_setuid => identity::setuid, __NR_setreuid => identity::setreuid, __NR_setresuid => identity::setresuid, __NR_setfsuid => identity::setfsuid,
            __NR_getgid => identity::getgid, __NR_getegid => identity::getegid, __NR_getresgid => identity::getresgid,
            __NR_setgid => identity::setgid, __NR_setregid => identity::setregid, __NR_setresgid => identity::setresgid, __NR_setfsgid => identity::setfsgid,
            __NR_getgroups => identity::getgroups, __NR_setgroups => identity::setgroups,
            __NR_capget => capabilities::capget, __NR_capset => capabilities::capset | "Files have no capabilities",
        },
    ),
    (
        "Scheduling",
        implemented! {
            __NR_sched_yield => scheduling::sched_yield, __NR_getcpu => scheduling::getcpu,
            __NR_getpriority => scheduling::getpriority, __NR_setpriority => scheduling::setpriority,
            __NR_sched_getscheduler => scheduling::getscheduler, __NR_sched_setscheduler => scheduling::setscheduler,
            __NR_sched_getparam => scheduling::getparam, __NR_sched_setparam => scheduling::setparam,
            __NR_sched_get_priority_min => scheduling::priority_min, __NR_sched_get_priority_max => scheduling::priority_max,
            __NR_sched_rr_get_interval => scheduling::rr_interval,
            __NR_sched_getaffinity => scheduling::getaffinity, __NR_sched_setaffinity => scheduling::setaffinity | "Only a set with every vCPU",
        },
    ),
    (
        "Signals",
        implemented! {
            __NR_rt_sigaction => signals::sigaction, __NR_rt_sigprocmask => signals::sigprocmask, __NR_rt_sigpending => signals::sigpending,
            __NR_rt_sigreturn => signals::sigreturn, __NR_sigaltstack => signals::sigaltstack,
            __NR_rt_sigsuspend => signals::sigsuspend, __NR_pause => signals::pause, __NR_rt_sigtimedwait => signals::sigtimedwait,
            __NR_signalfd => signals::signalfd, __NR_signalfd4 => signals::signalfd4,
            __NR_kill => signals::kill | "No signal dumps core", __NR_tkill => signals::tkill, __NR_tgkill => signals::tgkill,
            __NR_rt_sigqueueinfo => signals::sigqueueinfo, __NR_rt_tgsigqueueinfo => signals::tgsigqueueinfo,
            __NR_pidfd_send_signal => signals::pidfd_send_signal,
        },
    ),
    (
        "Time",
        implemented! {
            __NR_clock_gettime => time::clock_gettime, __NR_clock_getres => time::clock_getres,
            __NR_gettimeofday => time::gettimeofday, __NR_time => time::time,
            __NR_clock_settime => time::clock_settime | "It sets the enclave's clock alone", __NR_settimeofday => time::settimeofday,
            __NR_adjtimex => time::adjtimex | "It only reads, and calls the clock unsynchronized", __NR_clock_adjtime => time::clock_adjtime,
            __NR_nanosleep => time::nanosleep, __NR_clock_nanosleep => time::clock_nanosleep,
            __NR_alarm => time::alarm, __NR_getitimer => time::getitimer, __NR_setitimer => time::setitimer,
            __NR_timer_create => time::timer_create, __NR_timer_delete => time::timer_delete, __NR_timer_getoverrun => time::timer_getoverrun,
            __NR_timer_settime => time::timer_settime, __NR_timer_gettime => time::timer_gettime,
            __NR_timerfd_create => time::timerfd_create, __NR_timerfd_gettime => time::timerfd_gettime,
            __NR_timerfd_settime => time::timerfd_settime | "No TFD_TIMER_CANCEL_ON_SET",
        },
    ),
    (
        "The system",
        implemented! {
            __NR_uname => system::uname, __NR_sethostname => system::sethostname, __NR_sysinfo => system::sysinfo,
            __NR_getrandom => system::getrandom, __NR_personality => system::personality | "It can only be read",
            __NR_getrlimit => system::getrlimit, __NR_prlimit64 => system::prlimit,
            __NR_setrlimit => system::setrlimit | "RLIMIT_DATA, RLIMIT_RSS, RLIMIT_LOCKS, RLIMIT_MSGQUEUE and RLIMIT_RTTIME are not enforced",
            __NR_getrusage => system::getrusage | "All CPU time counts as the user's", __NR_times => system::times,
        },
    ),
    (
        "Interprocess communication",
        implemented! {
            __NR_shmget => shared_memory::shmget, __NR_shmat => shared_memory::shmat, __NR_shmdt => shared_memory::shmdt, __NR_shmctl => shared_memory::shmctl,
            __NR_semget => semaphores::semget, __NR_semop => semaphores::semop, __NR_semtimedop => semaphores::semtimedop, __NR_semctl => semaphores::semctl,
            __NR_msgget => messages::msgget, __NR_msgsnd => messages::msgsnd, __NR_msgrcv => messages::msgrcv, __NR_msgctl => messages::msgctl,
            __NR_mq_open => message_queues::mq_open, __NR_mq_unlink => message_queues::mq_unlink, __NR_mq_getsetattr => message_queues::mq_getsetattr,
            __NR_mq_timedsend => message_queues::mq_timedsend, __NR_mq_timedreceive => message_queues::mq_timedreceive,
            __NR_mq_notify => message_queues::mq_notify | "No SIGEV_THREAD",
        },
    ),
    #[cfg(feature = "network")]
    (
        "Sockets",
        implemented! {
            __NR_socket => socket::socket | "AF_UNIX, TCP, UDP, UDP-Lite within the enclave, and netlink's lists of interfaces", __NR_socketpair => socket::socketpair,
            __NR_bind => socket::bind, __NR_listen => socket::listen, __NR_accept => socket::accept, __NR_accept4 => socket::accept4,
            __NR_connect => socket::connect, __NR_shutdown => socket::shutdown,
            __NR_getsockname => socket::getsockname, __NR_getpeername => socket::getpeername,
            __NR_sendto => socket::sendto, __NR_sendmsg => socket::sendmsg, __NR_sendmmsg => socket::sendmmsg,
            __NR_recvfrom => socket::recvfrom, __NR_recvmsg => socket::recvmsg, __NR_recvmmsg => socket::recvmmsg,
            __NR_getsockopt => socket::getsockopt, __NR_setsockopt => socket::setsockopt | "No multicast",
        },
    ),
    (
        "Tried and done without",
        absent! { Optional:
            __NR_rseq __NR_openat2 __NR_io_uring_setup __NR_io_setup __NR_get_mempolicy __NR_set_mempolicy __NR_mbind __NR_pkey_alloc
            __NR_futex_waitv __NR_map_shadow_stack __NR_landlock_create_ruleset __NR_sched_getattr __NR_name_to_handle_at
        },
    ),
    (
        "Left out",
        absent! { Missing:
            __NR_ptrace __NR_process_vm_readv __NR_process_vm_writev __NR_kcmp __NR_pidfd_getfd __NR_seccomp __NR_bpf __NR_perf_event_open
            __NR_userfaultfd __NR_unshare __NR_setns __NR_mount __NR_umount2 __NR_pivot_root __NR_fsopen __NR_open_tree __NR_swapon __NR_swapoff
            __NR_reboot __NR_init_module __NR_finit_module __NR_delete_module __NR_iopl __NR_ioperm __NR_modify_ldt __NR_syslog __NR_acct
            __NR_quotactl __NR_setdomainname __NR_vhangup __NR_add_key __NR_request_key __NR_keyctl
            __NR_ioprio_set __NR_ioprio_get __NR_sched_setattr __NR_fanotify_init __NR_open_by_handle_at __NR_vmsplice __NR_remap_file_pages
            __NR_pkey_mprotect __NR_process_madvise __NR_memfd_secret
        },
    ),
];
