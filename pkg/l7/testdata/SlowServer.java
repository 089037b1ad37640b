import io.grpc.MethodDescriptor;
import io.grpc.Server;
import io.grpc.ServerServiceDefinition;
import io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.ServerCalls;
import io.grpc.stub.StreamObserver;
import java.io.InputStream;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;

/**
 * A grpc-java server that answers no call until as many are open as its argument says.
 * It prints its address, and runs until its input ends.
 */
public class SlowServer {
    /** Reads and writes an empty message. */
    static class Empty implements MethodDescriptor.Marshaller<Empty> {
        public InputStream stream(Empty message) {
            return InputStream.nullInputStream();
        }

        public Empty parse(InputStream bytes) {
            return this;
        }
    }

    public static void main(String[] args) throws Exception {
        int calls = Integer.parseInt(args[0]);
        List<StreamObserver<Empty>> open = new ArrayList<>();
        MethodDescriptor<Empty, Empty> method = MethodDescriptor.newBuilder(new Empty(), new Empty())
            .setType(MethodDescriptor.MethodType.UNARY).setFullMethodName("grpc.testing.TestService/EmptyCall").build();
        ServerServiceDefinition service = ServerServiceDefinition.builder("grpc.testing.TestService")
            .addMethod(method, ServerCalls.asyncUnaryCall((request, response) -> {
                synchronized (open) {
                    open.add(response);
                    if (open.size() == calls) {
                        for (StreamObserver<Empty> each : open) {
                            each.onNext(request);
                            each.onCompleted();
                        }
                    }
                }
            })).build();

        // With a fixed window the server sends no PINGs, and so is silent while it works.
        Server server = NettyServerBuilder.forAddress(new InetSocketAddress("127.0.0.1", 0))
            .flowControlWindow(1 << 20).addService(service).build().start();
        System.out.println("127.0.0.1:" + server.getPort());
        System.in.readAllBytes();
        server.shutdownNow();
    }
}
