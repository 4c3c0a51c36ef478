import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.stream.LongStream;

/** Threads, the collector, faults that the runtime handles, a socket and a child process. */
public class Program {
    static int depth(int level) {
        return depth(level + 1) + 1;
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println(LongStream.range(0, 200_000).parallel().mapToObj(Long::toString).mapToInt(String::length).sum());
        System.gc();
        try {
            depth(0);
        } catch (StackOverflowError error) {
            System.out.println(error.getClass());
        }
        try (var listener = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
                var client = new Socket(listener.getInetAddress(), listener.getLocalPort())) {
            client.getOutputStream().write(42);
            System.out.println(listener.accept().getInputStream().read());
        }
        System.out.write(new ProcessBuilder("echo", "a child").start().getInputStream().readAllBytes());
        System.out.flush();
    }
}
