package retry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/twmb/franz-go/pkg/kerr"
)

// permanentError lets a package mark its errors without importing this one, and
// with it the clients of Postgres and Kafka.
type permanentError interface {
	error
	Permanent()
}

type permanent struct{ error }

func (permanent) Permanent() {}

func (p permanent) Unwrap() error { return p.error }

// Permanent marks an error that retrying cannot cure. It keeps nil as it is.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{err}
}

// Permanentf is Permanent(fmt.Errorf(...)).
func Permanentf(format string, args ...any) error { return permanent{fmt.Errorf(format, args...)} }

type again struct{ error }

func (a again) Unwrap() error { return a.error }

// Again marks an error as an outage, or as a race that another try can win. It
// keeps nil as it is, and does not undo what makes an error permanent.
func Again(err error) error {
	if err == nil {
		return nil
	}
	return again{err}
}

// Againf is Again(fmt.Errorf(...)).
func Againf(format string, args ...any) error { return again{fmt.Errorf(format, args...)} }

type postgresError interface {
	error
	SQLState() string
}

// Transient reports whether trying again may help. It may, unless the error is
// marked Permanent, or is a refusal by Postgres or of a certificate.
func Transient(err error) bool {
	if has[permanentError](err) || has[*tls.CertificateVerificationError](err) {
		return false
	}
	refusal, refused := errors.AsType[postgresError](err)
	return !refused || slices.ContainsFunc(transientStates, func(state string) bool { return strings.HasPrefix(refusal.SQLState(), state) })
}

var transientStates = []string{
	"08",    // connection exception
	"25P03", // idle in a transaction for too long
	"40",    // serialization failure, deadlock
	"53000", // insufficient resources
	"53100", // disk full
	"53200", // out of memory
	"53300", // too many connections
	"55006", // object in use
	"55P03", // lock not available
	"57",    // shutdown, cancellation, other intervention
}

type timeoutError interface {
	error
	Timeout() bool
}

// Outage reports whether a transient error is known to pass, so that it is worth
// retrying for ever.
func Outage(err error) bool {
	if !Transient(err) {
		return false
	}
	if has[again](err) || has[postgresError](err) || has[*net.OpError](err) || has[*net.DNSError](err) || kerr.IsRetriable(err) {
		return true
	}
	if timeout, ok := errors.AsType[timeoutError](err); ok && timeout.Timeout() {
		return true
	}
	return slices.ContainsFunc(interruptions, func(interruption error) bool { return errors.Is(err, interruption) })
}

var interruptions = []error{io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, pgconn.ErrConnClosed, context.Canceled, context.DeadlineExceeded}

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
