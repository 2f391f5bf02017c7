// Package pgproxy stands in for the proxy of a hosted Postgres, on loopback. It
// forwards only some start-up parameters, and hands out process ids and cancel
// keys of its own.
package pgproxy

import (
	"encoding/binary"
	"io"
	"maps"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"
)

// Options makes a proxy worse. The zero value is a usual one.
type Options struct {
	// Drop lists start-up parameters to drop though proxies usually forward them.
	Drop []string
	// Version replaces the server_version that the server reports.
	Version string
}

var forwarded = []string{"user", "database", "application_name", "replication", "options"}

// firstPID is above every process id of Linux and macOS.
const firstPID = 1 << 24

type proxy struct {
	Options
	server  string
	started atomic.Uint32
	cancels sync.Map // from our key to the server's *pgproto3.CancelRequest
}

// URL starts a proxy for the length of the test, and returns the URL that reaches
// the same database through it. The server must not ask for a password.
func URL(t testing.TB, direct string, opts Options) string {
	t.Helper()
	u, err := url.Parse(direct)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	p := &proxy{Options: opts, server: u.Host}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go p.serve(client)
		}
	}()
	u.Host = listener.Addr().String()
	return u.String()
}

// serve hangs up at any failure, which the client then reports.
func (p *proxy) serve(client net.Conn) {
	defer client.Close()
	first, err := pgproto3.NewBackend(client, client).ReceiveStartupMessage()
	if err != nil {
		return
	}
	switch message := first.(type) {
	case *pgproto3.StartupMessage:
		maps.DeleteFunc(message.Parameters, func(name, _ string) bool {
			return !slices.Contains(forwarded, name) || slices.Contains(p.Drop, name)
		})
	case *pgproto3.CancelRequest:
		theirs, known := p.cancels.Load(string(message.SecretKey))
		if !known {
			return
		}
		first = theirs.(*pgproto3.CancelRequest)
	default: // a request for encryption
		if _, err := client.Write([]byte("N")); err == nil {
			p.serve(client)
		}
		return
	}
	server, err := net.Dial("tcp", p.server)
	if err != nil {
		return
	}
	defer server.Close()
	if send(server, first) != nil || p.greet(client, server) != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		server.Close()
	}()
	_, _ = io.Copy(client, server)
}

// greet relays what the server says until it is ready for a query.
func (p *proxy) greet(client, server net.Conn) error {
	frontend := pgproto3.NewFrontend(server, server)
	for {
		message, err := frontend.Receive()
		if err != nil {
			return err
		}
		switch m := message.(type) {
		case *pgproto3.BackendKeyData:
			key := binary.BigEndian.AppendUint32(nil, p.started.Add(1))
			p.cancels.Store(string(key), &pgproto3.CancelRequest{ProcessID: m.ProcessID, SecretKey: slices.Clone(m.SecretKey)})
			message = &pgproto3.BackendKeyData{ProcessID: firstPID + binary.BigEndian.Uint32(key), SecretKey: key}
		case *pgproto3.ParameterStatus:
			if m.Name == "server_version" && p.Version != "" {
				m.Value = p.Version
			}
		case *pgproto3.ReadyForQuery:
			return send(client, message)
		}
		if err := send(client, message); err != nil {
			return err
		}
	}
}

func send(to net.Conn, message pgproto3.Message) error {
	data, err := message.Encode(nil)
	if err == nil {
		_, err = to.Write(data)
	}
	return err
}
