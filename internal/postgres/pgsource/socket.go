package pgsource

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

const (
	readBuffer = 256 << 10
	// A read of less than drainedBelow has caught up with the sender.
	drainedBelow = 8 << 10
	pause        = time.Millisecond
)

// pacedSocket lets messages pile up while the stream is behind, since Postgres
// sends each by itself. It lies beneath TLS, which hides how much is waiting.
type pacedSocket struct {
	net.Conn
	buffer          *bufio.Reader
	behind, drained bool
}

// paced makes dial return a *pacedSocket.
func paced(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &pacedSocket{Conn: conn, buffer: bufio.NewReaderSize(conn, readBuffer)}, nil
	}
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
		time.Sleep(pause)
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
