package pgsource

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
	"github.com/unbottle/unbottle/internal/retry"
)

// EncodingError means that a change in the WAL has bytes with no UTF-8 form, so
// the stream can never get past it.
type EncodingError struct {
	cause error
	at    unbottle.LSN
}

func (e *EncodingError) Error() string {
	return fmt.Sprintf("the change at %s cannot be sent: %v", e.at, e.cause)
}

func notUTF8(err error) bool { return pgdial.Code(err) == "22P05" || pgdial.Code(err) == "22021" }

// The context of an error in decoding ends in the change's position, in any language.
var lsnInText = regexp.MustCompile(`[0-9A-F]+/[0-9A-F]+`)

func explainEncoding(err error) error {
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	if !refused || !notUTF8(refusal) {
		return err
	}
	at, _ := unbottle.ParseLSN(lsnInText.FindString(refusal.Where)) // without it, no table is named
	return &EncodingError{refusal, at}
}

// TableOf names the relation of a change that cannot be sent, which Postgres does
// not. It reads the slot again, unconverted, and confirms nothing. It needs no
// open connection.
func (s *Source) TableOf(ctx context.Context, slot, publication string, change *EncodingError) (unbottle.TableName, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	raw := &Source{url: s.url, values: pgdial.Settings{"client_encoding": "SQL_ASCII"}}
	open := func() (*Stream, error) {
		return raw.Stream(ctx, slot, publication, func() (*Slot, error) { return nil, errors.New("the source is silent") })
	}
	stream, err := open()
	for tries := 0; pgdial.Code(err) == "55006" && tries < 20 && retry.Sleep(ctx, 100*time.Millisecond) == nil; tries++ {
		stream, err = open() // the failed stream's process is still letting go
	}
	if err != nil {
		return unbottle.TableName{}, err
	}
	go stream.KeepAlive(ctx) //nolint:errcheck // Next fails if it does

	names := map[uint32]unbottle.TableName{}
	for {
		m, err := stream.Next()
		switch {
		case err != nil:
			return unbottle.TableName{}, err
		case m.Kind == Describe:
			names[m.Relation.OID] = m.Relation.Name
		case m.Kind == Insert || m.Kind == Update || m.Kind == Delete:
			if m.At == change.at {
				return names[m.OID], nil
			}
		case m.Kind == Keepalive && stream.History.End <= m.End:
			return unbottle.TableName{}, errors.New("no row is there")
		}
	}
}
