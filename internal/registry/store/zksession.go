package store

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/unbottle/unbottle/internal/retry"
)

const (
	// sessionTimeout is how long a dead producer's node stays. The client gives
	// up on a silent server after two thirds of it.
	sessionTimeout = 10 * time.Second
	// headStart is how long a server has to answer before the next is tried too.
	headStart     = 300 * time.Millisecond
	maxReplyBytes = 32 << 20
)

// A session is a ZooKeeper session that ends with its first connection.
//
// Left to reconnect, the client would learn of expiry late, keep stale DNS
// answers, and be refused for ever by a server that has lost its data. Nothing
// here needs the old session: a new one takes over the live node in one step.
type session struct {
	*zk.Conn
	ended   context.Context
	end     context.CancelFunc
	cache   map[string]cached
	watches map[string]watches
}

// dial returns a session with whichever server gives one first.
func (z *zooKeeper) dial(ctx context.Context) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	type outcome struct {
		session *session
		err     error
	}
	hosts := z.address.hosts
	outcomes := make(chan outcome)
	for place, i := range rand.Perm(len(hosts)) {
		go func() {
			_ = retry.Sleep(ctx, time.Duration(place)*headStart) // dialHost fails too if ctx has ended.
			s, err := z.dialHost(ctx, hosts[i])
			outcomes <- outcome{s, err}
		}()
	}
	var first *session
	var failure error
	for range hosts {
		switch o := <-outcomes; {
		case o.err != nil && (failure == nil || !retry.Transient(o.err)):
			failure = o.err
		case o.err == nil && first == nil:
			first = o.session
			cancel()
		case o.err == nil:
			o.session.end()
		}
	}
	if first == nil {
		return nil, retry.Againf("reach ZooKeeper at %s: %w; check the address, that ZooKeeper is running "+
			"with a quorum, and the TLS settings", z.address, failure)
	}
	return first, nil
}

func (z *zooKeeper) dialHost(ctx context.Context, host string) (*session, error) {
	dial := new(net.Dialer).DialContext
	if z.config.TLS != nil {
		dial = (&tls.Dialer{Config: z.config.TLS}).DialContext
	}
	socket, err := dial(ctx, "tcp", host)
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, retry.Permanent(err)
	} else if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { socket.Close() })
	s, err := z.handshake(&greetedConn{Conn: socket, reader: bufio.NewReader(socket)}, host)
	if !keep() {
		if err == nil {
			s.end()
		}
		return nil, fmt.Errorf("%s did not answer within %v", host, connectTimeout)
	}
	return s, err
}

// handshake starts a session on the socket, which it closes in the end.
func (z *zooKeeper) handshake(socket *greetedConn, host string) (*session, error) {
	s := &session{cache: map[string]cached{}, watches: map[string]watches{}}
	s.ended, s.end = context.WithCancel(z.open)
	started, source := make(chan struct{}), &oneConnection{host: host, socket: socket}
	conn, events, err := zk.Connect([]string{host}, sessionTimeout,
		zk.WithHostProvider(source), zk.WithDialer(source.dial),
		zk.WithLogger(silent{}), zk.WithLogInfo(false), zk.WithMaxBufferSize(maxReplyBytes),
		zk.WithEventCallback(func(event zk.Event) {
			if event.Type == zk.EventSession && event.State == zk.StateHasSession {
				close(started)
			} else if event.Type == zk.EventSession && event.State == zk.StateDisconnected {
				s.end()
			}
		}))
	if err != nil {
		s.end()
		return nil, errors.Join(err, socket.Close())
	}
	s.Conn = conn
	z.sessions.Go(func() {
		<-s.ended.Done()
		conn.Close()
		socket.Close()
		for range events { // closed by the client's last goroutine
		}
	})
	select {
	case <-started:
	case <-s.ended.Done():
		return nil, socket.refusal(host)
	}
	if z.config.Username != "" {
		if err := conn.AddAuth("digest", []byte(z.config.Username+":"+z.config.Password)); err != nil {
			s.end()
			return nil, z.explain("log in", err)
		}
	}
	return s, nil
}

// oneConnection gives the client one socket, and then has it wait to be closed.
type oneConnection struct {
	host   string
	socket net.Conn // nil once given
}

func (*oneConnection) Init([]string) error    { return nil }
func (*oneConnection) Len() int               { return 1 }
func (*oneConnection) Connected()             {}
func (o *oneConnection) Next() (string, bool) { return o.host, o.socket == nil }

func (o *oneConnection) dial(string, string, time.Duration) (net.Conn, error) {
	socket := o.socket
	if o.socket = nil; socket == nil {
		return nil, net.ErrClosed
	}
	return socket, nil
}

// greetedConn checks the length of the server's first packet, since the client
// would allocate whatever another protocol's first four bytes amount to.
type greetedConn struct {
	net.Conn
	reader  *bufio.Reader
	greeted bool
	problem atomic.Pointer[error]
}

func (c *greetedConn) Read(p []byte) (int, error) {
	const maxGreetingBytes = 256
	if !c.greeted {
		length, err := c.reader.Peek(4)
		if err == nil && binary.BigEndian.Uint32(length) > maxGreetingBytes {
			err = retry.Permanentf("its answer is not ZooKeeper's")
		}
		if err != nil {
			c.problem.Store(&err)
			return 0, err
		}
		c.greeted = true
	}
	return c.reader.Read(p)
}

// refusal explains why a handshake gave no session.
func (c *greetedConn) refusal(host string) error {
	if problem := c.problem.Load(); problem != nil {
		return fmt.Errorf("%s gave no session: %w", host, *problem)
	}
	return fmt.Errorf("%s gave no session", host)
}

// silent drops the client's log. What matters in it comes back as an error.
type silent struct{}

func (silent) Printf(string, ...any) {}
