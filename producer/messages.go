package producer

// Logical messages, which are carried as inserts into a table of their own. It touches
// Kafka and the schema registry once in an epoch.

import (
	"context"
	"encoding/hex"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
	"github.com/unbottle/unbottle/internal/retry"
	"github.com/unbottle/unbottle/producer/internal/encode"
)

var messagesTable = &unbottle.Table{TableName: wire.MessagesTable, Columns: []unbottle.Column{
	{Name: "prefix", Type: "text", OID: pgtype.TextOID, Modifier: -1},
	{Name: "content", Type: "bytea", OID: pgtype.ByteaOID, Modifier: -1},
}}

// noteMessages puts the prefixes in an epoch's first state. A namespace that has ever carried
// any goes on receiving them, since the last commit that its marks name may have had nothing else.
func (s *session) noteMessages(state *wire.State) {
	if len(s.cfg.Messages) > 0 || state.Messages != nil {
		state.Messages = &wire.Messages{Prefixes: slices.Compact(slices.Sorted(slices.Values(s.cfg.Messages)))}
		s.source.SendMessages()
	}
}

// messagesTopic is the place of messages among the topics of tables, if they have one.
func (s *session) messagesTopic() []wire.LiveTable {
	if s.open.State.Messages == nil {
		return nil
	}
	return []wire.LiveTable{{Table: wire.MessagesTable, Topic: wire.MessagesTopic(s.cfg.Namespace), Partitions: 1}}
}

// prepareMessages makes their topic and stores their schema.
func (st *streamer) prepareMessages(ctx context.Context) (err error) {
	if s := st.session; len(s.cfg.Messages) > 0 {
		st.messages, err = s.schemas.Store(ctx, messagesTable, s.messagesTopic()[0])
	}
	return err
}

// message adds one to the transaction, if it is to be carried.
func (st *streamer) message(m *pgsource.Message) error {
	s := st.session
	switch {
	case !slices.Contains(s.cfg.Messages, m.Prefix):
		return nil
	case !m.Transactional:
		if !st.warnedOfMessage {
			s.log.Warn("messages that are not transactional are not carried: give pg_logical_emit_message true as its first argument", "prefix", m.Prefix)
		}
		st.warnedOfMessage = true
		return nil
	case len(m.Prefix)+len(m.Content) > s.cfg.MaxRowBytes:
		return retry.Permanentf("the commit at %s has a message of %d bytes with the prefix %q, over the limit of %d: "+
			"raise Config.MaxRowBytes, or run without that prefix in Config.Messages until the commit has passed",
			st.commit.LSN, len(m.Prefix)+len(m.Content), m.Prefix, s.cfg.MaxRowBytes)
	}
	st.hadChanges = true
	return st.records.Add(st.messages, encode.Change{Insert: true, After: []pgtext.Cell{
		{Kind: unbottle.Present, Text: []byte(m.Prefix)},
		{Kind: unbottle.Present, Text: hex.AppendEncode([]byte(`\x`), m.Content)},
	}})
}
