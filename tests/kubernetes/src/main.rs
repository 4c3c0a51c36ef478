//! An emulated server cannot start a connection to the host, where the test runs its control plane.
//! So the host keeps a spare connection open through a published port, and the server gives that to
//! its next client.
//!
//! Usage: api-relay server ADDRESS PORT      clients connect to ADDRESS, and the host to PORT
//!        api-relay host PORT API_PORT       both on the loopback

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::time::Duration;
use std::{env, thread};

fn main() -> io::Result<()> {
    let local = |port: &str| (Ipv4Addr::LOCALHOST, port.parse::<u16>().unwrap());
    match &Vec::from_iter(env::args().skip(1))[..] {
        [side, address, port] if side == "server" => {
            let (clients, host) = (TcpListener::bind(address)?, TcpListener::bind(local(port))?);
            loop {
                let (client, mut spare) = (clients.accept()?.0, host.accept()?.0);
                spare.write_all(&[1])?;
                join(client, spare)?;
            }
        }
        [side, port, api_port] if side == "host" => loop {
            // It is refused or closed until the server listens.
            let spare = TcpStream::connect(local(port))
                .and_then(|mut spare| spare.read_exact(&mut [0]).map(|()| spare));
            match spare {
                Ok(spare) => join(spare, TcpStream::connect(local(api_port))?)?,
                Err(_) => thread::sleep(Duration::from_millis(500)),
            }
        },
        _ => panic!("usage: api-relay server ADDRESS PORT | api-relay host PORT API_PORT"),
    }
}

fn join(one: TcpStream, other: TcpStream) -> io::Result<()> {
    for (mut from, mut to) in [(one.try_clone()?, other.try_clone()?), (other, one)] {
        to.set_nodelay(true)?;
        thread::spawn(move || {
            // Either end sees for itself that the connection is gone.
            let _ = io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Write);
        });
    }
    Ok(())
}
