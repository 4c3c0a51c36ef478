// Goroutines that only signals can preempt, the collector, the network poller and a child process.
package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"runtime"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	go func() {
		for {
		}
	}()
	time.Sleep(20 * time.Millisecond)
	runtime.GC()

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go http.Serve(listener, http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		io.WriteString(reply, request.URL.Path)
	}))
	lengths := make(chan int)
	for number := 0; number < 20; number++ {
		go func(url string) {
			lengths <- len(must(io.ReadAll(must(http.Get(url)).Body)))
		}(fmt.Sprintf("http://%s/%d", listener.Addr(), number))
	}
	total := 0
	for number := 0; number < 20; number++ {
		total += <-lengths
	}
	fmt.Printf("%d bytes; %s", total, must(exec.Command("echo", "a child").Output()))

	defer func() { fmt.Println(recover()) }()
	var nothing *int
	fmt.Println(*nothing)
}
