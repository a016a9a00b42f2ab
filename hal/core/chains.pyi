from typing import final

@final
class Chainer: ...
