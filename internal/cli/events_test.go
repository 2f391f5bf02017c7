package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMessagesFromProduceToDrop(t *testing.T) {
	p := newPipeline(t)
	p.source.Exec(t, "CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (0)")
	p.produce("--messages a*").Exits(exitUsage, "no wildcard")
	producer := p.stream("--messages a --retention 1h")
	p.source.Exec(t, `BEGIN; SELECT pg_logical_emit_message(true, 'a', 'two words'); INSERT INTO notes VALUES (1);
		SELECT pg_logical_emit_message(true, 'a', '\xff'::bytea); COMMIT`)
	tail := "tail --until " + p.source.LSN(t) + " --messages "
	p.run(tail+"a --json").Exits(exitOK,
		`"messages":[{"after_changes":0,"prefix":"a","content":"two words"},{"after_changes":1,"prefix":"a","content_hex":"ff"}]}`)
	p.run(tail+"a --changes-only").Exits(exitFailed, "public.notes", "may be missing", "--accept-gaps")
	p.run(tail+"a --changes-only --accept-gaps").Exits(exitOK, "  message  a \"two words\"\n  insert   public.notes id=1\n  message  a \"\\xff\"\n").Omits("id=0")
	p.run(tail+"a --messages-only").Exits(exitOK, "two words").Omits("notes")
	p.run(tail+"b").Exits(exitFailed, "carries no messages")

	topic := p.name + "._messages"
	configs, err := p.admin.DescribeTopicConfigs(t.Context(), topic)
	require.NoError(t, err)
	retention := ""
	for _, config := range configs[0].Configs {
		if config.Key == "retention.ms" {
			retention = config.MaybeValue()
		}
	}
	require.Equal(t, "3600000", retention)
	p.run("prune SOURCE").Exits(exitOK).Omits("messages")
	producer.Stop().Exits(exitOK).Omits("could not set")
	p.run("drop SOURCE --yes").Exits(exitOK, topic)
}
