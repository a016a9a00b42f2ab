from typing import final

@final
class Leveler: ...
