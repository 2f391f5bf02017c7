package batch_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/producer/internal/batch"
)

// In the scripts, "queue" gives parts that are all waiting, one on each line:
//
//	to=LSN    it ends a transaction there
//	chunk=T   it is a chunk of that table instead; with "empties", one that empties it
//	alone     it shares no mark
//	closes    it ends the transaction whose records were written ahead
//	kb=N      the size of its records
//	slot=NAME it has a new state
//	a/0@5     a record that lands on topic a, partition 0, at offset 5; with "!", a truncation
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var draft batch.Draft
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			var parts []*batch.Part
			for line := range strings.Lines(d.Input) {
				parts = append(parts, parsePart(t, line))
			}
			var out strings.Builder
			for len(parts) > 0 {
				var round batch.Round
				for len(parts) > 0 && round.Add(parts[0]) {
					draft.Add(parts[0])
					parts = parts[1:]
				}
				fmt.Fprintf(&out, "round of %d: %s\n", len(round.Parts), describe(&draft))
				if draft.Mark() != nil {
					draft = batch.Draft{}
				}
			}
			return out.String()
		})
	})
}

func parsePart(t *testing.T, line string) *batch.Part {
	part := &batch.Part{}
	for word := range strings.FieldsSeq(line) {
		key, value, _ := strings.Cut(word, "=")
		number, _ := strconv.Atoi(value)
		switch key {
		case "to":
			part.End.Kind, part.End.To = wire.KindStream, unbottle.LSN(number)
		case "chunk":
			part.End.Kind, part.End.Chunks = wire.KindChunk, []wire.Chunk{{Table: unbottle.TableName{Name: value}, Rows: int64(len(part.Records))}}
		case "empties":
			part.End.Chunks[0].Empties = true
		case "alone":
			part.Alone = true
		case "closes":
			part.Closes = true
		case "kb":
			part.Arena = make([]byte, number<<10)
		case "slot":
			part.End.State = &wire.State{Slot: value}
		default:
			record := kgo.Record{Topic: word[:1], Value: []byte("value")}
			_, err := fmt.Sscanf(word[1:], "/%d@%d", &record.Partition, &record.Offset)
			require.NoError(t, err, word)
			if strings.HasSuffix(word, "!") {
				part.Truncates = append(part.Truncates, len(part.Records))
			}
			part.Records = append(part.Records, record)
		}
	}
	return part
}

func describe(draft *batch.Draft) string {
	mark := draft.Mark()
	if mark == nil {
		return "no mark yet"
	}
	text := fmt.Sprintf("%s mark to %d, %d transactions", mark.Kind, mark.To, draft.Transactions)
	for _, run := range mark.Runs {
		text += fmt.Sprintf(", %s/%d@%d-%d (%d bytes)", run.Topic, run.Partition, run.First, run.Last, run.Bytes)
		if run.Truncates {
			text += " truncates"
		}
	}
	for _, chunk := range mark.Chunks {
		text += fmt.Sprintf(", %d rows of %s", chunk.Rows, chunk.Table.Name)
	}
	if mark.State != nil {
		text += ", slot " + mark.State.Slot
	}
	return text
}
