package daemon

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// These lie below the ports that kernels give to outgoing connections, one of
// which could otherwise take a server's port while it restarts.
const firstPort, lastPort = 20000, 32000

// reservations holds a UDP socket on each port handed out. That keeps other
// callers of FreePort off it, in any process, and leaves the TCP port free.
var reservations struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreePort reserves a loopback port for the life of this process.
func FreePort() (int, error) {
	var err error
	for range 100 {
		port := firstPort + rand.IntN(lastPort-firstPort)
		if err = reserve(port); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("find a free port from %d to %d: %w", firstPort, lastPort, err)
}

func reserve(port int) error {
	socket, err := net.ListenPacket("udp", Addr(port))
	if err != nil {
		return err
	}
	if err := CheckFree(port); err != nil {
		return errors.Join(err, socket.Close())
	}
	reservations.Lock()
	defer reservations.Unlock()
	reservations.sockets = append(reservations.sockets, socket)
	return nil
}

// CheckFree fails if something listens on port: a readiness check would
// mistake it for our server.
func CheckFree(port int) error {
	listener, err := net.Listen("tcp", Addr(port))
	if err != nil {
		return fmt.Errorf("%w: stop the program that has port %d", err, port)
	}
	return listener.Close()
}

// Addr returns the loopback address of port, as host:port.
func Addr(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
