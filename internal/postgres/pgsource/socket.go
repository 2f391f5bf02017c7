package pgsource

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

const (
	readBuffer = 256 << 10
	// A read of less than drainedBelow has caught up with the sender.
	drainedBelow = 8 << 10
	remotePause  = time.Millisecond

	// Over loopback the sender also pays for the delivery of each packet, which
	// costs more than decoding. Behind a small window and a long pause, its messages
	// pile up and leave in a few large packets. On a network, so small a window
	// would limit the rate, and other systems' send buffers may not last the pause.
	loopbackWindow = 32 << 10
	loopbackPause  = 20 * time.Millisecond
)

// pacedSocket lets messages pile up while the stream is behind, since Postgres
// sends each by itself. It lies beneath TLS, which hides how much is waiting.
type pacedSocket struct {
	net.Conn
	buffer          *bufio.Reader
	pause           time.Duration
	behind, drained bool
}

// paced makes dial return a *pacedSocket.
func paced(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		p := &pacedSocket{Conn: conn, buffer: bufio.NewReaderSize(conn, readBuffer), pause: remotePause}
		if tcp, ok := conn.(*net.TCPConn); ok && runtime.GOOS == "linux" && isLoopback(tcp.RemoteAddr()) &&
			tcp.SetReadBuffer(loopbackWindow) == nil {
			p.pause = loopbackPause
		}
		return p, nil
	}
}

func isLoopback(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

// pacedBeneath returns the socket of a connection that paced has dialled.
func pacedBeneath(conn net.Conn) *pacedSocket {
	if encrypted, ok := conn.(*tls.Conn); ok {
		conn = encrypted.NetConn()
	}
	return conn.(*pacedSocket)
}

func (p *pacedSocket) Read(b []byte) (int, error) {
	if p.buffer.Buffered() > 0 {
		return p.buffer.Read(b)
	}
	if p.behind && p.drained {
		time.Sleep(p.pause)
	}
	n, err := p.buffer.Read(b)
	p.drained = n+p.buffer.Buffered() < drainedBelow
	return n, err
}

// patientReader waits through a long silence only while stillThere allows it.
// Decoding a huge transaction can keep a healthy server silent.
type patientReader struct {
	conn       net.Conn
	stillThere func() error
}

func (p patientReader) Read(b []byte) (int, error) {
	for {
		_ = p.conn.SetReadDeadline(time.Now().Add(pgdial.Lease)) // fails only if Read would
		if n, err := p.conn.Read(b); n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		if err := p.stillThere(); err != nil {
			return 0, err
		}
	}
}
