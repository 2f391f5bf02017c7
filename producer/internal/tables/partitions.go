package tables

import (
	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgsource"
)

// What the stream shows of partitions, where the catalog shows nothing.

// holdIfOncePartition deals with a relation that no live table has, and that may
// have been a partition of one before any look saw it. Its changes are discarded,
// so that table ends right with no copy: none of them reached it, and they have all
// left it since. But until then it lacks rows, so mirrors must hold.
func (t *Tables) holdIfOncePartition(sent *pgsource.Relation, commit unbottle.LSN) (held bool) {
	if r := t.seen.Catalog.Relation(sent.OID); r != nil && (neverMoved(r) || commit >= t.seen.firstSeen[sent.OID]) {
		return false
	}
	for _, table := range t.seen.published {
		if table.Root.Partitioned && t.isLive(table) && hasColumnsOf(sent.Columns, commit, table, t.live[table.Name].Storage) {
			t.goStale(sent.Name, "it may have been a partition of "+table.Name.String())
			t.renew(sent.Name)
			t.incomplete.add(table.Name)
			t.miss(table.Name, commit, reasonDiscarded)
			t.miss(sent.Name, 0, reasonDiscarded)
			held = true
		}
	}
	return held
}

// SentViaRoot checks the partition whose changes come under a route's relation. If
// it has left since, its rows have gone to the wrong table for good.
func (t *Tables) SentViaRoot(route *Route, partition uint32, commit wire.Commit) {
	root := route.Table.Table
	if leaf, kept := t.live[root].Storage.Leaves[partition]; kept {
		// The transaction that makes a partition truncates it without a new file.
		r := t.seen.Catalog.Relation(partition)
		if r != nil && commit.LSN < leaf.SettledAt && mayHaveCreated(commit.XID, r) {
			t.goStale(root, "a partition may have been truncated as it was made, which the publication does not send")
		}
		return
	}
	t.goStale(root, "it had a partition that has come and gone")
	if name, known := t.liveByOID[partition]; known {
		t.goStale(name, "it was a partition of "+root.String()+" for a while")
	}
}

// Truncated reports whether truncating these relations empties a live table. No
// record can say which rows one partition held, so otherwise it goes stale, unless Told.
func (t *Tables) Truncated(name unbottle.TableName, oids map[uint32]bool) bool {
	storage := t.live[name].Storage
	for leaf := range storage.Leaves {
		if !oids[leaf] && !oids[storage.OID] {
			if !t.Told() {
				t.goStale(name, "some of its partitions were truncated")
				t.miss(name, t.sent, reasonTruncated)
			}
			return false
		}
	}
	return true
}

// NewPartitions lists the relations that are new to a live table and may never
// have had a row. The caller measures them for Look.Empty.
func (t *Tables) NewPartitions(catalog *pgcatalog.Catalog) (oids []uint32) {
	if t.Told() {
		return nil
	}
	for _, table := range catalog.Published(t.options.Selection) {
		if !t.isLive(table) || t.isVoid(table.Name) {
			continue
		}
		was := t.live[table.Name].Storage
		for _, leaf := range table.Leaves {
			_, known := was.Leaves[leaf.OID]
			// TRUNCATE and VACUUM give pages back, so after them the size proves nothing.
			if !known && !publishedFromBirth(table, leaf, was) && leaf.File == leaf.OID && leaf.Rows < 0 {
				oids = append(oids, leaf.OID)
			}
		}
	}
	return oids
}
