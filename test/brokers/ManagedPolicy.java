import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Restricts topics as a managed service does. */
public final class ManagedPolicy implements CreateTopicPolicy, AlterConfigPolicy {
    private static final Set<String> ALLOWED =
            Set.of("cleanup.policy", "max.message.bytes", "retention.bytes", "retention.ms");
    private static final long MAX_MESSAGE_BYTES = 8 << 20;
    private static final int MAX_PARTITIONS = 8;

    @Override
    public void validate(CreateTopicPolicy.RequestMetadata topic) {
        if (topic.numPartitions() != null && topic.numPartitions() > MAX_PARTITIONS) {
            throw new PolicyViolationException("at most " + MAX_PARTITIONS + " partitions");
        }
        check(topic.configs());
    }

    @Override
    public void validate(AlterConfigPolicy.RequestMetadata change) {
        check(change.configs());
    }

    private static void check(Map<String, String> configs) {
        if (!ALLOWED.containsAll(configs.keySet())) {
            throw new PolicyViolationException("a setting is not allowed");
        }
        if (Long.parseLong(configs.getOrDefault("max.message.bytes", "0")) > MAX_MESSAGE_BYTES) {
            throw new PolicyViolationException("a setting is too high");
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
