package pgsink

import (
	"errors"

	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/internal/preload"
)

// settingsOf returns the zero Config for a source that is no consumer.
func settingsOf(source Source) consumer.Config {
	config, _ := preload.ConfigOf(source).(consumer.Config)
	return config
}

// validateSource refuses a consumer with which the mirror would go wrong.
func (o MirrorOptions) validateSource(source Source) error {
	switch c := settingsOf(source); {
	case c.Namespace == "":
	case c.ChangesOnly:
		return errors.New("pgsink: a mirror needs snapshots, and its source has none: unset consumer.Config.ChangesOnly and MessagesOnly")
	case c.OnStale == consumer.StaleWait:
		return errors.New("pgsink: Mirror waits for stale tables by itself: leave consumer.Config.OnStale unset")
	case c.SchemaChanges && !o.DDL:
		return errors.New("pgsink: the consumer leaves schema changes to a mirror that would ignore them: set MirrorOptions.DDL, or unset consumer.Config.SchemaChanges")
	case o.DDL && !c.SchemaChanges:
		return errors.New("pgsink: MirrorOptions.DDL needs a consumer that delivers the DDL: set consumer.Config.SchemaChanges")
	case o.DDL && (len(c.Tables)+len(c.Exclude) > 0 || c.Shard.Count > 1):
		return errors.New("pgsink: MirrorOptions.DDL follows the whole database, so its consumer cannot be of some tables or of a shard: " +
			"leave tables out with producer.Config.Exclude")
	}
	return nil
}
