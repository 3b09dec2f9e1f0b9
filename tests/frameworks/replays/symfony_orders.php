<?php

// Orders on Symfony Messenger, which retries once and then sends to the failure transport `orders_failed`.
// The argument chooses the serializer: `json`, `php`, or `binary` for PHP's with a body that is not UTF-8.

use Symfony\Component\DependencyInjection\ServiceLocator;
use Symfony\Component\EventDispatcher\EventDispatcher;
use Symfony\Component\Messenger\Bridge\Amqp\Transport\AmqpTransport;
use Symfony\Component\Messenger\Bridge\Amqp\Transport\Connection;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\EventListener\AddErrorDetailsStampListener;
use Symfony\Component\Messenger\EventListener\SendFailedMessageForRetryListener;
use Symfony\Component\Messenger\EventListener\SendFailedMessageToFailureTransportListener;
use Symfony\Component\Messenger\Handler\HandlersLocator;
use Symfony\Component\Messenger\MessageBus;
use Symfony\Component\Messenger\Middleware\HandleMessageMiddleware;
use Symfony\Component\Messenger\Retry\MultiplierRetryStrategy;
use Symfony\Component\Messenger\Stamp\BusNameStamp;
use Symfony\Component\Messenger\Transport\Serialization\Normalizer\FlattenExceptionNormalizer;
use Symfony\Component\Messenger\Transport\Serialization\PhpSerializer;
use Symfony\Component\Messenger\Transport\Serialization\Serializer;
use Symfony\Component\Messenger\Worker;
use Symfony\Component\PropertyInfo\Extractor\ReflectionExtractor;
use Symfony\Component\Serializer\Encoder\JsonEncoder;
use Symfony\Component\Serializer\Normalizer\ArrayDenormalizer;
use Symfony\Component\Serializer\Normalizer\DateTimeNormalizer;
use Symfony\Component\Serializer\Normalizer\ObjectNormalizer;

foreach (['DependencyInjection', 'ErrorHandler', 'EventDispatcher', 'Messenger', 'Messenger/Bridge/Amqp', 'PropertyAccess', 'Serializer'] as $component) {
    require_once "Symfony/Component/$component/autoload.php";
}

class Charge
{
    public int $order = 0;
    public array $parties = [];
    public string $note = '';
}

function handle(Charge $charge): void
{
    // PHP serializes the second mention of an object as a reference, which a rewritten body must keep right.
    $isWhole = $charge->parties === [] || $charge->parties[0] === $charge->parties[1];
    file_put_contents(getenv('ATTEMPTS'), ($isWhole ? $charge->order : 'corrupted') . "\n", FILE_APPEND);
    if (!file_exists(getenv('FIXED'))) {
        throw new RuntimeException("card declined for order $charge->order");
    }
}

$form = $argv[1];
$objects = new ObjectNormalizer(propertyTypeExtractor: new ReflectionExtractor());
$normalizers = [new DateTimeNormalizer(), new FlattenExceptionNormalizer(), new ArrayDenormalizer(), $objects];
$json = new Symfony\Component\Serializer\Serializer($normalizers, [new JsonEncoder()]);
$serializer = $form === 'json' ? new Serializer($json) : new PhpSerializer();
$transport = fn (string $name) => new AmqpTransport(Connection::fromDsn(getenv('AMQP_URL') . "/$name"), $serializer);
$orders = $transport('orders');
$failed = $transport('orders_failed');
$forOrders = fn (object $service) => new ServiceLocator(['orders' => fn () => $service]);

$events = new EventDispatcher();
$events->addSubscriber(new AddErrorDetailsStampListener());
$events->addSubscriber(new SendFailedMessageForRetryListener($forOrders($orders), $forOrders(new MultiplierRetryStrategy(1, 50))));
$events->addSubscriber(new SendFailedMessageToFailureTransportListener($forOrders($failed)));

$charge = new Charge();
$charge->order = 1042;
$charge->note = $form === 'binary' ? "\xff\0" : "Zoë's \"};\\";
$customer = new stdClass();
$charge->parties = $form === 'json' ? [] : [$customer, $customer];
$orders->send(new Envelope($charge, [new BusNameStamp('default')]));

$bus = new MessageBus([new HandleMessageMiddleware(new HandlersLocator([Charge::class => ['handle']]))]);
(new Worker(['orders' => $orders], $bus, $events))->run(['sleep' => 100_000]);
