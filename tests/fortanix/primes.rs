//! For `x86_64-fortanix-unknown-sgx`: a server and its clients, all threads of one enclave,
//! count primes over TCP. It then waits for a line of input.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Mutex;
use std::thread;

const CLIENTS: u32 = 3;
const NUMBERS_EACH: u32 = 1000;

fn is_prime(number: u32) -> bool {
    number >= 2 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

fn read_number(stream: &TcpStream) -> io::Result<u32> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    line.trim().parse().map_err(io::Error::other)
}

fn serve(mut client: TcpStream) -> io::Result<()> {
    let first = read_number(&client)?;
    let primes = (first..first + NUMBERS_EACH).filter(|&number| is_prime(number));
    writeln!(client, "{}", primes.count())
}

fn ask(port: u16, first: u32) -> io::Result<u32> {
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    writeln!(server, "{first}")?;
    read_number(&server)
}

fn main() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (port, total) = (listener.local_addr()?.port(), &Mutex::new(0));
    thread::scope(|scope| {
        for client in 0..CLIENTS {
            scope.spawn(move || {
                let count = ask(port, client * NUMBERS_EACH).unwrap();
                *total.lock().unwrap() += count;
            });
        }
        for client in listener.incoming().take(CLIENTS as usize) {
            scope.spawn(|| serve(client.unwrap()).unwrap());
        }
    });
    let (total, end) = (total.lock().unwrap(), CLIENTS * NUMBERS_EACH);
    println!("{total} primes below {end}");
    io::stdin().read_line(&mut String::new()).map(drop)
}
