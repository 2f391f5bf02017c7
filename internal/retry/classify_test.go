package retry_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/unbottle/unbottle/internal/retry"
)

func kindOf(err error) string {
	switch {
	case retry.Outage(err):
		return "outage"
	case retry.Transient(err):
		return "unknown"
	}
	return "permanent"
}

func TestKindsOfError(t *testing.T) {
	postgres := func(state string) error { return &pgconn.PgError{Code: state} }
	for want, errs := range map[string][]error{
		"outage": {
			&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, &net.DNSError{IsNotFound: true}, net.ErrClosed,
			io.EOF, io.ErrUnexpectedEOF, os.ErrDeadlineExceeded, context.DeadlineExceeded, context.Canceled, pgconn.ErrConnClosed,
			postgres("57P01"), postgres("08006"), postgres("40001"), postgres("53300"), postgres("55P03"),
			kerr.NotLeaderForPartition, kerr.NotEnoughReplicas, retry.Againf("fenced"), errors.Join(errUnknown, io.EOF),
		},
		"unknown": {errUnknown, kerr.UnknownServerError, &fs.PathError{Op: "open", Err: syscall.ENOENT}},
		"permanent": {
			retry.Permanent(io.EOF), retry.Again(retry.Permanentf("no")), errors.Join(io.EOF, retry.Permanentf("no")),
			postgres("42501"), postgres("53400"), retry.Again(postgres("28P01")),
			&net.OpError{Err: &tls.CertificateVerificationError{Err: errUnknown}},
		},
	} {
		for _, err := range errs {
			assert.Equal(t, want, kindOf(fmt.Errorf("wrapped: %w", err)), "%#v", err)
		}
	}
}

func TestMarksKeepNilAndTheCause(t *testing.T) {
	for _, mark := range []func(error) error{retry.Permanent, retry.Again} {
		assert.NoError(t, mark(nil))
		assert.ErrorIs(t, mark(errUnknown), errUnknown)
		assert.EqualError(t, mark(errUnknown), errUnknown.Error())
	}
}
