package registry

import (
	"time"

	"github.com/unbottle/unbottle"
)

// Namespace is one published database.
type Namespace struct {
	Name string `json:"name"`
	// ID tells the namespace from an earlier one of the same name.
	ID     string `json:"id"`
	Source Source `json:"source"`
	// Brokers are the Kafka addresses that the producer was given.
	Brokers []string `json:"brokers"`
	// MarksTopic says which records make up whole transactions.
	MarksTopic string `json:"marks_topic"`
	// SchemasTopic holds the records' Avro schemas.
	SchemasTopic string `json:"schemas_topic"`
	// RequestsTopic carries requests to the producer.
	RequestsTopic string `json:"requests_topic"`
	// Tables are sorted by schema and name.
	Tables []Table `json:"tables"`
	// Producer is nil while none is running. One that crashed stays for up to
	// 15 seconds.
	Producer *Producer `json:"producer"`
}

// Source identifies a Postgres database.
type Source struct {
	// SystemID is the cluster's system identifier, which its standbys share.
	SystemID string `json:"system_id"`
	Database string `json:"database"`
}

// Table says where a table's changes are. Tables may share a topic.
type Table struct {
	unbottle.TableName
	Topic      string `json:"topic"`
	Partitions int32  `json:"partitions"`
}

// Producer is the process that publishes a namespace.
type Producer struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Epoch rises each time a producer starts or starts over.
	Epoch int64 `json:"epoch"`
	// Since is when it started, in UTC.
	Since time.Time `json:"since"`
}
