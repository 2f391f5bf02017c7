import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Checks a bank's books after every transaction that {@code unbottle relay --format transactions} writes. */
public final class Bank {
  private final List<JsonNode> parts = new ArrayList<>();
  private final Map<Integer, Long> balances = new HashMap<>();
  private int transfers;

  private Bank() {}

  public static void main(String[] args) throws IOException {
    require(args.length == 2, "usage: Bank BROKERS TOPIC");
    Map<String, Object> config = Map.of(
        "bootstrap.servers", args[0],
        "group.id", "bank-java",
        // Java's default would also show what a relay wrote and did not commit.
        "isolation.level", "read_committed",
        // The balances are in memory, so each run starts over. Otherwise, commit after a last part.
        "auto.offset.reset", "earliest",
        "enable.auto.commit", false);
    var json = new ObjectMapper();
    var bank = new Bank();
    try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      consumer.subscribe(List.of(args[1]));
      while (true) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          bank.take(json.readTree(record.value()));
        }
      }
    }
  }

  /** Gathers a transaction's parts until its last. */
  private void take(JsonNode part) {
    require(part.get("version").asInt() == 1, "unknown version " + part.get("version"));
    if (part.get("part").asInt() == 1) {
      parts.clear();
    }
    parts.add(part);
    require(part.get("part").asInt() == parts.size() && part.get("id").equals(parts.get(0).get("id")),
        "part " + part.get("part") + " of " + part.get("id") + " is out of place");
    if (part.get("last").asBoolean()) {
      check(part);
    }
  }

  private void check(JsonNode transaction) {
    require(transaction.get("stale").isEmpty(), "a migration has left " + transaction.get("stale") + " stale");
    int expected = transfers + 1;
    parts.forEach(part -> part.get("events").forEach(this::apply));
    long total = balances.values().stream().mapToLong(Long::longValue).sum();
    require(total == 0, "torn: the balances add up to " + total + " at " + transaction.get("lsn"));
    require(transfers == expected || transaction.get("snapshot").asBoolean(),
        "repeated or missing: transfer " + transfers + " came in place of " + expected);
    long owed = balances.values().stream().mapToLong(balance -> Math.max(balance, 0)).sum();
    System.out.println("transfer " + transfers + ": " + balances.size() + " accounts, " + owed + " owed");
  }

  private void apply(JsonNode event) {
    String table = event.path("table").asText();
    JsonNode after = event.get("after");
    if (table.equals("public.counter") && after != null) {
      transfers = after.get("transfers").asInt();
    } else if (table.equals("public.accounts")) {
      if (List.of("truncate", "remove").contains(event.get("op").asText())) {
        balances.clear();
      }
      if (event.has("before")) {
        balances.remove(event.get("before").get("id").asInt());
      }
      if (after != null) {
        balances.put(after.get("id").asInt(), Long.parseLong(after.get("balance").asText())); // a bigint is a string
      }
    }
  }

  private static void require(boolean holds, String otherwise) {
    if (!holds) {
      throw new IllegalStateException(otherwise);
    }
  }
}
