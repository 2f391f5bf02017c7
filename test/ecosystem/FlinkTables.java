import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.CloseableIterator;

/**
 * Runs the statements in one file, and writes to another the rows that each SELECT ends with: a
 * line for each, and an empty line after the last. The retraction of a row that is not there is an error.
 */
public class FlinkTables {
  public static void main(String[] args) throws Exception {
    Configuration config = new Configuration();
    for (String key : List.of("rest.bind-address", "rest.address", "jobmanager.bind-host", "taskmanager.bind-host")) {
      config.setString(key, "127.0.0.1");
    }
    config.setString("parallelism.default", "1");
    config.setString("table.local-time-zone", "UTC");
    TableEnvironment flink = TableEnvironment.create(config);

    StringBuilder out = new StringBuilder();
    for (String statement : Files.readString(Path.of(args[0])).split(";")) {
      statement = statement.strip();
      if (statement.startsWith("SET ")) {
        String[] setting = statement.substring(4).split("=");
        flink.getConfig().set(setting[0], setting[1]);
      } else if (statement.startsWith("SELECT")) {
        out.append(fold(flink.executeSql(statement).collect())).append("\n");
      } else if (!statement.isEmpty()) {
        flink.executeSql(statement);
      }
    }
    Files.writeString(Path.of(args[1]), out);
    System.exit(0);
  }

  static String fold(CloseableIterator<Row> changes) {
    List<String> rows = new ArrayList<>();
    while (changes.hasNext()) {
      Row change = changes.next();
      List<String> fields = new ArrayList<>();
      for (int i = 0; i < change.getArity(); i++) {
        fields.add(change.getField(i) == null ? "" : change.getField(i).toString());
      }
      String row = String.join("|", fields);
      if (change.getKind() == RowKind.INSERT || change.getKind() == RowKind.UPDATE_AFTER) {
        rows.add(row);
      } else if (!rows.remove(row)) {
        throw new IllegalStateException("a retraction of a row that is not there: " + row);
      }
    }
    return rows.stream().map(row -> row + "\n").collect(Collectors.joining());
  }
}
