//! Sockets as the system calls use them. Each test's thread has a kernel of its own.

mod mock_host;
mod netlink;
mod published;
mod support;
mod tcp;
mod udp;
mod unix;
