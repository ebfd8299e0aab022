import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/**
 * A Connect sink that appends a line of JSON to `file` for each record, as the converters and
 * transforms left it. Without `file` it discards them.
 */
public class FileSink extends SinkConnector {
    private Map<String, String> settings;

    public String version() {
        return "0";
    }

    public ConfigDef config() {
        return new ConfigDef();
    }

    public Class<? extends Task> taskClass() {
        return Writer.class;
    }

    public List<Map<String, String>> taskConfigs(int most) {
        return List.of(settings);
    }

    public void start(Map<String, String> settings) {
        this.settings = settings;
    }

    public void stop() {}

    public static class Writer extends SinkTask {
        private final JsonConverter json = new JsonConverter();
        private String file;

        public String version() {
            return "0";
        }

        public void start(Map<String, String> settings) {
            file = settings.get("file");
            json.configure(Map.of("replace.null.with.default", "false"), false);
        }

        public void put(Collection<SinkRecord> records) {
            if (file == null) {
                return;
            }
            try (OutputStream out = new FileOutputStream(file, true)) {
                for (SinkRecord record : records) {
                    String line = String.format(
                        "{\"topic\":%s,\"offset\":%d,\"key\":%s,\"value\":%s}\n",
                        text(null, record.topic()),
                        record.originalKafkaOffset(),
                        text(record.keySchema(), record.key()),
                        text(record.valueSchema(), record.value()));
                    out.write(line.getBytes(StandardCharsets.UTF_8));
                }
            } catch (IOException cause) {
                throw new UncheckedIOException(cause);
            }
        }

        public void stop() {}

        private String text(Schema schema, Object value) {
            if (value == null) {
                return "null";
            }
            return new String(json.fromConnectData(null, schema, value), StandardCharsets.UTF_8);
        }
    }
}
